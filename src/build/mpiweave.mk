# mpiweave's targets for GNU make. Save with `mpiweave integration make > mpiweave.mk`, and `include mpiweave.mk`.
#
#   make weave-diff    show what a rewrite would change
#   make weave         change the sources
#   make weave-check   fail if a rewrite would change anything
#
# MPIWEAVE_OPTIONS holds options such as `--ranks 64`. MPIWEAVE_SOURCES names the program's C files, which are read with
# CPPFLAGS and CFLAGS. Without it, the program is the one that mpiweave.toml names, or compile_commands.json, or *.c.

MPIWEAVE ?= mpiweave

mpiweave_is_named = $(wildcard compile_commands.json)$(shell grep -sE '^ *(files|compile.commands) *=' mpiweave.toml)
mpiweave_sources = $(or $(MPIWEAVE_SOURCES),$(if $(mpiweave_is_named),,$(wildcard *.c)))
mpiweave_input = $(if $(mpiweave_sources),$(mpiweave_sources) $(CPPFLAGS) $(CFLAGS))

# Wherever this file is included, the Makefile's first target stays the default.
mpiweave_goal := $(.DEFAULT_GOAL)

.PHONY: weave-diff weave weave-check
weave-diff:
	@$(MPIWEAVE) rewrite $(mpiweave_input) $(MPIWEAVE_OPTIONS)
weave:
	$(MPIWEAVE) rewrite --in-place $(mpiweave_input) $(MPIWEAVE_OPTIONS)
weave-check:
	@$(MPIWEAVE) rewrite --check $(mpiweave_input) $(MPIWEAVE_OPTIONS)

.DEFAULT_GOAL := $(mpiweave_goal)
