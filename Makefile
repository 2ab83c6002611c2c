# `make X NAME=value` is `scripts/vllm-series X --name value`; `make help` lists the targets.

init:     ; @$(call run,VERSION NAME)
check:    ; @$(call run,BACKEND COMPARE THOROUGH PERF PLAN QUICK $(ACCURACY))
test:     ; @$(program) $@ $(foreach name,ONLY QUICK,$(call option,$(name)))
test-gpu: ; @$(call run,BACKEND COMPARE THOROUGH PERF $(ACCURACY))
apply:    ; @$(call run,FORCE)
build:    ; @$(call run,BACKEND)
serve:    ; @$(call run,BACKEND MODEL ARGS)
eval:     ; @$(call run,BACKEND BISECT $(ACCURACY))
perf:     ; @$(call run,BACKEND MODEL ARGS PATCHED_ARGS PROMPTS MARGIN SECONDS BISECT JSON)
status:   ; @$(call run)
export:   ; @$(call run,FORCE FOLLOW TO)
import:   ; @$(call run,FILES FUZZ FROM RANGE DROP BACKPORT)
prove:    ; @$(call run,PATCH BACKEND FRESH HUNKS)
rebase:   ; @$(call run,TO NAME BEHAVIOUR ABORT MERGE BACKEND DRY_RUN JSON LEAD UPDATE)
changes:  ; @$(call run,TO BACKEND QUICK PERF BISECT JSON $(ACCURACY))
pr:       ; @$(call run,PATCH UPSTREAM SIGNOFF BACKEND)
overlay:  ; @$(call run)
audit:    ; @$(program) $@ $(foreach name,URL CAP TIMEOUT STRICT JSON VERBOSE,$(call option,$(name)))
fetch:    ; @$(call run,BACKEND MODEL)
wheel:    ; @$(call run,BACKEND)
lock:     ; @$(call run)
bench:    ; @$(call run,ONLY DATA)
clean:    ; @$(call run,FORCE CACHE)
help:     ; @$(program) $@

.DEFAULT_GOAL := help
.PHONY: init check test test-gpu apply build serve eval perf status export import prove rebase changes pr overlay audit fetch wheel lock bench clean help
.NOTPARALLEL:

ACCURACY := TASK INCLUDE_PATH CONFIG DATA LIMIT MODEL ALPHA POWER MARGIN PROMPTS ARGS FRESH
program := exec $(dir $(lastword $(MAKEFILE_LIST)))scripts/vllm-series

# So that a hint can name the make command that was typed.
export SERIES_MAKEFILE := $(lastword $(MAKEFILE_LIST))
export SERIES_TYPED_IN := $(PWD)

# A value counts only on make's command line: a FORCE or NAME left in the environment must not.
# PIN and BACKEND are the exception, being handy to export.
given = $(or $(findstring command line,$(origin $1)),$(filter $1,PIN BACKEND))

# Values reach the command as text, through the environment: neither make nor the shell reads them.
NAMES := PIN PATCHES VERBOSE BACKEND COMPARE FORCE FROM RANGE DROP PATCH TO NAME BEHAVIOUR \
	ABORT UPSTREAM SIGNOFF ONLY VERSION THOROUGH FILES FUZZ DRY_RUN JSON \
	PLAN QUICK CACHE HUNKS BISECT PYTHON URL CAP TIMEOUT STRICT PERF PATCHED_ARGS SECONDS MERGE \
	FOLLOW LEAD UPDATE BACKPORT $(ACCURACY)
$(foreach name,$(NAMES),$(eval export SERIES_$(name) := $(if $(call given,$(name)),$$(value $(name)))))
unexport $(foreach name,$(NAMES),$(if $(findstring command line,$(origin $(name))),$(name)))
MAKEOVERRIDES :=

option = $(if $(SERIES_$1),--$(shell echo $1 | tr A-Z_ a-z-)="$$SERIES_$1")
run = $(program) $@ $(foreach name,PIN PATCHES VERBOSE $(subst BACKEND,BACKEND PYTHON,$1),$(call option,$(name)))
