# The linters, included by the Makefile.

TIDIED := $(SOURCES:%=$(BUILD)/tidied/%)
TSC    := $(BUILD)/typescript/node_modules/.package-lock.json

.PHONY: lint lint-c lint-python lint-js lint-shell format

lint: lint-c lint-python lint-js lint-shell

lint-c: $(TIDIED) | packages
	clang-format --dry-run -Werror $(SOURCES) $(HEADERS)

# The analyzer takes nearly all of the time, in the few functions whose paths use up its budget.
# This is a third of its default, and the tests' long functions get less still.
MAX_NODES := 75000
ANALYZER   = -Xclang -analyzer-config -Xclang max-nodes=$(MAX_NODES)
$(BUILD)/tidied/tests/%: MAX_NODES := 20000

# A source's object is out of date exactly when the source or one of its headers has changed.
$(TIDIED): $(BUILD)/tidied/%.c: $(BUILD)/obj/%.o .clang-tidy
	clang-tidy --quiet $*.c -- $(LANGUAGE) $(CPPFLAGS) $(INCLUDES) $(ANALYZER) -fno-caret-diagnostics
	mkdir -p $(@D) && touch $@

lint-python: packages
	flake8 tests
	mypy --strict --cache-dir $(BUILD)/mypy tests/e2e/support $(wildcard tests/bench/*.py)

# An example's script is checked alone, with the rest blanked so that line numbers hold.
PAGES := $(wildcard docs/examples/*.html docs/examples/*/*.html)
lint-js: $(TSC) $(patsubst %.html,$(BUILD)/scripts/%.mjs,$(PAGES))
	$(<D)/.bin/tsc --noEmit --checkJs --strict --noUnusedLocals --target es2022 --module es2022 \
	    $(filter %.mjs,$^) worker/admin/dashboard.js

$(BUILD)/scripts/%.mjs: %.html
	mkdir -p $(@D)
	sed -e '/^ *<script/,/<\/script>/!s/.*//' -e 's/^ *<\/\?script.*//' $< > $@

$(TSC): tests/typescript/package.json tests/typescript/package-lock.json | packages
	mkdir -p $(BUILD)/typescript && cp $^ $(BUILD)/typescript
	cd $(BUILD)/typescript && npm ci --prefer-offline --ignore-scripts --no-audit --no-fund

lint-shell: packages
	shellcheck .ci/* $(call files,*.sh) $(call files,*.bash) $(call files,*.postinst) \
	    $(call files,*.prerm)

format: packages
	clang-format -i $(SOURCES) $(HEADERS)
