"""Step 4: probabilities become masks, measurements and contours."""
