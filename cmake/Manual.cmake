# The man page and the shells' completions, which the command prints from its own tables.

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  return()
endif()

if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
  set(man ${share}/man)
else()
  include(GNUInstallDirs)
  set(share ${CMAKE_INSTALL_DATADIR})
  set(man ${CMAKE_INSTALL_MANDIR})
endif()

function(emlio_print folder name)
  add_custom_command(OUTPUT printed/${name} COMMAND emlio_cli ${ARGN} > printed/${name}
                     DEPENDS emlio_cli)
  target_sources(emlio_manual PRIVATE printed/${name})
  install(FILES ${PROJECT_BINARY_DIR}/printed/${name} DESTINATION ${folder})
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/printed)
add_custom_target(emlio_manual ALL)
emlio_print(${man}/man1 emlio.1 manual)
emlio_print(${share}/bash-completion/completions emlio completion bash)
emlio_print(${share}/zsh/site-functions _emlio completion zsh)
emlio_print(${share}/fish/vendor_completions.d emlio.fish completion fish)
