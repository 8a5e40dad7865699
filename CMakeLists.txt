cmake_minimum_required(VERSION 3.20.6...3.28.0)

project(RobustASM)

# OWNER stands for the account that will publish the repository: see docs/slicer-development.md.
set(EXTENSION_HOMEPAGE "https://github.com/OWNER/SlicerRobustASM")
set(EXTENSION_CONTRIBUTORS "RobustASM contributors")
set(EXTENSION_DESCRIPTION "Outlines the heart's ventricles in short-axis cine MRI, lets you correct the outlines, and measures ejection fraction, mass and regional function. For research use; the default weights are non-commercial (CC BY-NC-SA 4.0).")
set(EXTENSION_ICONURL "https://raw.githubusercontent.com/OWNER/SlicerRobustASM/main/Resources/RobustASM.png")
set(EXTENSION_SCREENSHOTURLS "https://raw.githubusercontent.com/OWNER/SlicerRobustASM/main/Resources/reading.png https://raw.githubusercontent.com/OWNER/SlicerRobustASM/main/Resources/panel.png")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(RobustASM)

# The library is listed from here because an entry is installed at its path relative to the file that lists it.
file(GLOB_RECURSE library_resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} RobustASMLib/*)
list(FILTER library_resources EXCLUDE REGEX "/(__pycache__/|\\.)")
set(library_scripts ${library_resources})
list(FILTER library_scripts INCLUDE REGEX "\\.py$")
list(FILTER library_resources EXCLUDE REGEX "\\.py$")
slicerMacroBuildScriptedModule(NAME RobustASMLib SCRIPTS ${library_scripts} RESOURCES ${library_resources})

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
