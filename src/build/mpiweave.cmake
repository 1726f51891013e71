# mpiweave's functions for CMake 3.21 or later, with the Makefile and Ninja generators.
# Save with `mpiweave integration cmake > mpiweave.cmake`, and `include(mpiweave.cmake)`.

find_program(MPIWEAVE_EXECUTABLE mpiweave REQUIRED)

# mpiweave_target(TARGET [OPTION...])
# Builds the executable woven, with options of `mpiweave cc`, and leaves its sources alone. Call it after
# target_link_libraries, so that the project's libraries are recorded too.
function(mpiweave_target target)
  get_property(launcher TARGET ${target} PROPERTY C_LINKER_LAUNCHER)
  set_property(TARGET ${target} PROPERTY C_LINKER_LAUNCHER "${MPIWEAVE_EXECUTABLE}" cc ${ARGN} ${launcher})
  _mpiweave_record(${target})
endfunction()

function(_mpiweave_record target)
  get_property(real TARGET ${target} PROPERTY ALIASED_TARGET)
  if(real)
    set(target ${real})
  endif()
  get_property(is_imported TARGET ${target} PROPERTY IMPORTED)
  get_property(launcher TARGET ${target} PROPERTY C_COMPILER_LAUNCHER)
  if(is_imported OR MPIWEAVE_EXECUTABLE IN_LIST launcher)
    return()
  endif()
  set_property(TARGET ${target} PROPERTY C_COMPILER_LAUNCHER "${MPIWEAVE_EXECUTABLE}" cc ${launcher})
  get_property(private TARGET ${target} PROPERTY LINK_LIBRARIES)
  get_property(public TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
  foreach(library IN LISTS private public)
    if(TARGET "${library}")
      _mpiweave_record(${library})
    endif()
  endforeach()
endfunction()

# mpiweave_rewrite_targets([OPTION...])
# Adds weave-diff, weave and weave-check, which show, make and check for changes to the sources, with options of
# `mpiweave rewrite`. They read the compile database, so set CMAKE_EXPORT_COMPILE_COMMANDS before adding any target.
function(mpiweave_rewrite_targets)
  set(rewrite "${MPIWEAVE_EXECUTABLE}" rewrite -p "${CMAKE_BINARY_DIR}")
  add_custom_target(weave-diff COMMAND ${rewrite} ${ARGN} WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}" VERBATIM)
  add_custom_target(weave COMMAND ${rewrite} --in-place ${ARGN} WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}" VERBATIM)
  add_custom_target(weave-check COMMAND ${rewrite} --check ${ARGN} WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}" VERBATIM)
endfunction()
