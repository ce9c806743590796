cmake_minimum_required(VERSION 3.16.3...3.28.0 FATAL_ERROR)

project(BrainSeg)

# The addresses here and in Resources/BrainSeg.json are placeholders until the project is published.
set(EXTENSION_HOMEPAGE "https://example.org/SlicerBrainSeg")
set(EXTENSION_CATEGORY "Radiotherapy")
set(EXTENSION_CONTRIBUTORS "BrainSeg maintainers")
set(EXTENSION_DESCRIPTION "Drafts radiotherapy targets on brain MRI and exports them as RTSTRUCT. Research software, not a medical device.")
set(EXTENSION_ICONURL "https://example.org/SlicerBrainSeg/raw/main/Resources/Icons/BrainSeg.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/SlicerBrainSeg/raw/main/Resources/Screenshots/overview.jpg")
set(EXTENSION_DEPENDS "PyTorch")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(BrainSegExtension)
## NEXT_MODULE

if(BUILD_TESTING)
  include(Testing/SelfTests.cmake)
endif()

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
