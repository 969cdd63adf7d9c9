# vkkit_add_shaders(<target> DIR <folder>
#                   [HEADER <name.hpp>] [MANIFEST <file>] [INCLUDE_DIRS <folder>...] [GLSLC <program>]
#                   [SPLIT] [DEBUG_INFO] [PUSH_STRUCTS])
#
# Compiles the shaders in <folder> at build time and links them into <target>, whose sources can then
# include the header: <target>-shaders.hpp unless named. Call it in the directory that makes <target>.
# The generator is a Python program, so a cross-compiling build needs no compiler for the host.

include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.20)
    message(FATAL_ERROR "vkkit_add_shaders needs CMake 3.20 or later, for depfiles")
endif()
cmake_policy(VERSION 3.20...3.31)

# The environment that holds this file comes first: PREFIX/lib/pythonX.Y/site-packages/vkkit/build/cmake.
find_program(
    VKKIT_EXECUTABLE vkkit
    HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../../../../bin" "${CMAKE_CURRENT_LIST_DIR}/../../../../../Scripts"
    DOC "The vkkit command of the machine that builds"
    NO_CMAKE_FIND_ROOT_PATH
    REQUIRED
)

function(vkkit_add_shaders target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "SPLIT;DEBUG_INFO;PUSH_STRUCTS" "DIR;HEADER;MANIFEST;GLSLC" INCLUDE_DIRS)
    if(NOT TARGET ${target})
        message(FATAL_ERROR "vkkit_add_shaders: there is no target ${target}")
    elseif(arg_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "vkkit_add_shaders: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
    elseif(NOT arg_DIR)
        message(FATAL_ERROR "vkkit_add_shaders: name the folder of shaders with DIR")
    endif()
    if(NOT arg_HEADER)
        set(arg_HEADER "${target}-shaders.hpp")
    endif()
    get_filename_component(folder "${arg_DIR}" ABSOLUTE)
    get_filename_component(stem "${arg_HEADER}" NAME_WLE)
    set(output "${CMAKE_CURRENT_BINARY_DIR}/vkkit/${target}/${stem}")
    set(header "${output}/${arg_HEADER}")
    set(stamp "${output}/${stem}.stamp")

    set(units "${output}/${stem}.cpp")
    set(options --target-cpp "${units}")
    if(arg_SPLIT)
        file(GLOB shaders CONFIGURE_DEPENDS RELATIVE "${folder}" "${folder}/*.comp")
        list(FILTER shaders EXCLUDE REGEX "^[.]")
        list(TRANSFORM shaders REPLACE "^.+$" "${output}/\\0.cpp")
        list(APPEND units ${shaders})
        list(APPEND options --split)
    endif()
    if(arg_MANIFEST)
        get_filename_component(manifest "${arg_MANIFEST}" ABSOLUTE)
        list(APPEND options --manifest "${manifest}")
    endif()
    foreach(include_dir IN LISTS arg_INCLUDE_DIRS)
        get_filename_component(include_dir "${include_dir}" ABSOLUTE)
        list(APPEND options --include-dir "${include_dir}")
    endforeach()
    if(arg_GLSLC)
        list(APPEND options --glslc "${arg_GLSLC}")
    endif()
    if(arg_DEBUG_INFO)
        list(APPEND options --debug)
    endif()
    if(arg_PUSH_STRUCTS)
        list(APPEND options --push-structs)
    endif()

    # Files that do not change keep their times, so a stamp tells the build tool that the command has run.
    add_custom_command(
        OUTPUT "${stamp}"
        BYPRODUCTS "${header}" ${units}
        COMMAND "${VKKIT_EXECUTABLE}" build --input-dir "${folder}" --output-dir "${output}"
                --target-hpp "${header}" --stamp "${stamp}" ${options}
        DEPENDS "${VKKIT_EXECUTABLE}"
        DEPFILE "${stamp}.d"
        COMMENT "Compiling the shaders in ${arg_DIR}"
        VERBATIM
    )
    target_sources(${target} PRIVATE "${stamp}" "${header}" ${units})
    target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${output}>")
endfunction()
