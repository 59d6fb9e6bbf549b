# The probe for an @accelerator@. In firmware: add_subdirectory(this folder), link npuc_probe, and call npuc_probe().
cmake_minimum_required(VERSION 3.15)
project(npuc_probe LANGUAGES C)
set(CMAKE_C_STANDARD 99)

add_library(npuc_probe STATIC npuc_probe.c)
target_include_directories(npuc_probe PUBLIC .)
include(board/driver.cmake)
npuc_link_driver(npuc_probe npuc_probe_hooks)

# On a board, the program needs NPUC_STARTUP: the sources that lead to main, and that initialize the NPU.
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND (NPUC_STARTUP OR NOT CMAKE_CROSSCOMPILING))
    add_executable(probe main.c ${NPUC_STARTUP})
    target_link_libraries(probe PRIVATE npuc_probe)
endif()
