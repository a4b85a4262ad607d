# Installing and packaging, included by the Makefile. See docs/install.md.

PREFIX     ?= /usr/local
BINDIR     ?= $(PREFIX)/bin
LIBDIR     ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
SYSCONFDIR ?= $(if $(filter /usr,$(PREFIX)),,$(PREFIX))/etc

PACKAGE := master/cli/package

CONFIG     = $(DESTDIR)$(SYSCONFDIR)/fyke/fyke.conf
MANUAL     = $(DESTDIR)$(PREFIX)/share/man/man1/fyke.1
COMPLETION = $(DESTDIR)$(PREFIX)/share/bash-completion/completions/fyke
UNITS      = $(DESTDIR)$(PREFIX)/lib/systemd/system
SYSUSERS   = $(DESTDIR)$(PREFIX)/lib/sysusers.d/fyke.conf
TMPFILES   = $(DESTDIR)$(PREFIX)/lib/tmpfiles.d/fyke.conf
DOCS       = $(DESTDIR)$(PREFIX)/share/doc/fyke
CMAKE      = $(DESTDIR)$(LIBDIR)/cmake/fyke

# Only root can refresh the loader's cache, and a staged installation must not.
LDCONFIG ?= $(if $(DESTDIR)$(filter-out 0,$(shell id -u)),true,/sbin/ldconfig)

PUT     := install -D -m 644
FILL_IN  = sed 's|@BINDIR@|$(BINDIR)|g; s|@SYSCONFDIR@|$(SYSCONFDIR)|g; s|@VERSION@|$(VERSION)|g'

FILL_IN_CMAKE = sed -e 's|@VERSION@|$(VERSION)|' -e 's|@ABI@|$(ABI)|g' \
    -e 's|@DEPENDENCIES@|$(patsubst -l%,%,$(filter-out -lhiredis,$(filter -l%,$(LIBS))))|' \
    -e "s|@INCLUDEDIR_FROM_LIBDIR@|$$(realpath -ms --relative-to="$(LIBDIR)" "$(INCLUDEDIR)")|"

.PHONY: install install-command install-library install-manual uninstall deb

$(BUILD)/commands.man: $(BUILD)/fyke $(PACKAGE)/manual.awk
	set -e; \
	for command in $$($(RUNNER) $< --help | sed -n '/^Commands:/,/^$$/s/^  \([a-z]*\).*/\1/p'); do \
	    $(RUNNER) $< $$command --help; \
	done | awk -f $(PACKAGE)/manual.awk > $@
	test -s $@

install: install-command install-library install-manual
	echo "Installed fyke $(VERSION) under $(DESTDIR)$(PREFIX)"

install-command: $(BUILD)/fyke $(BUILD)/commands.man
	install -D -t "$(DESTDIR)$(BINDIR)" $(BUILD)/fyke
	test -e "$(CONFIG)" || $(PUT) docs/fyke.conf "$(CONFIG)"
	$(PUT) $(PACKAGE)/fyke.bash "$(COMPLETION)"
	$(PUT) $(PACKAGE)/fyke.socket "$(UNITS)/fyke.socket"
	$(PUT) $(PACKAGE)/fyke.sysusers "$(SYSUSERS)"
	$(FILL_IN) $(PACKAGE)/fyke.service.in | $(PUT) /dev/stdin "$(UNITS)/fyke.service"
	$(FILL_IN) $(PACKAGE)/fyke.tmpfiles.in | $(PUT) /dev/stdin "$(TMPFILES)"
	$(FILL_IN) $(PACKAGE)/fyke.1.in | sed -e '/@COMMANDS@/{r $(BUILD)/commands.man' -e 'd}' | \
	    $(PUT) /dev/stdin "$(MANUAL)"

# An archive's LTO code would tie its users to this version of gcc. libfyke.so is a linker script,
# so that -lfyke brings in the optional libraries as they are needed.
install-library: $(CORE) $(REDIS) $(SHARED)
	$(PUT) -t "$(DESTDIR)$(INCLUDEDIR)/fyke" lib/include/fyke/*
	$(PUT) -t "$(DESTDIR)$(LIBDIR)" $^
	set -e; for name in fyke fyke-redis; do \
	    $(OBJCOPY) -R '.gnu.lto_*' -R '.gnu.debuglto_*' "$(DESTDIR)$(LIBDIR)/lib$$name.a"; \
	    printf '%s\n' "libdir=$(LIBDIR)" "includedir=$(INCLUDEDIR)" "version=$(VERSION)" | \
	        cat - lib/$$name.pc.in | $(PUT) /dev/stdin "$(DESTDIR)$(LIBDIR)/pkgconfig/$$name.pc"; \
	done
	set -e; for name in fyke fyke-redis $(OPTIONAL); do \
	    ln -sf lib$$name.so.$(VERSION) "$(DESTDIR)$(LIBDIR)/lib$$name.so.$(ABI)"; \
	done
	ln -sf libfyke-redis.so.$(ABI) "$(DESTDIR)$(LIBDIR)/libfyke-redis.so"
	printf '/* GNU ld script */\nGROUP(%s AS_NEEDED(%s))\n' \
	    libfyke.so.$(ABI) '$(OPTIONAL:%=lib%.so.$(ABI))' | \
	    $(PUT) /dev/stdin "$(DESTDIR)$(LIBDIR)/libfyke.so"
	set -e; for name in fyke-config.cmake fyke-config-version.cmake; do \
	    $(FILL_IN_CMAKE) lib/$$name.in | $(PUT) /dev/stdin "$(CMAKE)/$$name"; \
	done
	$(LDCONFIG)

# In the layout of the source tree, so that the links between the pages work.
install-manual:
	install -d "$(DOCS)"
	cp -R README.md CHANGELOG.md LICENSE docs "$(DOCS)"
	chmod -R u=rwX,go=rX "$(DOCS)"

# A configuration that has been edited stays.
uninstall:
	rm -rf "$(DESTDIR)$(BINDIR)/fyke" "$(DESTDIR)$(INCLUDEDIR)/fyke" "$(CMAKE)" \
	    "$(DOCS)"
	rm -f "$(MANUAL)" "$(COMPLETION)" "$(SYSUSERS)" "$(TMPFILES)" \
	    "$(UNITS)/fyke.service" "$(UNITS)/fyke.socket"
	! cmp -s docs/fyke.conf "$(CONFIG)" || rm "$(CONFIG)"
	set -e; for name in fyke fyke-redis $(OPTIONAL); do \
	    rm -f "$(DESTDIR)$(LIBDIR)/lib$$name".a "$(DESTDIR)$(LIBDIR)/lib$$name".so* \
	        "$(DESTDIR)$(LIBDIR)/pkgconfig/$$name.pc"; \
	done
	$(LDCONFIG)

# debhelper works in $(DEB)/work and leaves the packages beside it. It has this Makefile build into
# $(DEB)/build, with Debian's flags and, of ours, $(SPEED) alone.
DEB        := $(abspath $(BUILD)/deb)
MAINTAINER ?= The fyke authors <fyke@example.org>

deb: packages
	rm -rf $(DEB)/work $(DEB)/*.deb && mkdir -p $(DEB)/work/debian
	set -e; for file in $(PACKAGE)/debian/*; do \
	    sed 's/@ABI@/$(ABI)/g; s/@VERSION@/$(VERSION)/g; s/@MAINTAINER@/$(MAINTAINER)/' $$file | \
	        sed "s/@DATE@/$$(date -R -d @$${SOURCE_DATE_EPOCH:-$$(date +%s)})/" \
	        > $(DEB)/work/debian/$$(basename $$file | sed 's/ABI/$(ABI)/'); \
	done
	sed '/^$$/s/^/./; s/^/ /' LICENSE | tail -n +5 >> $(DEB)/work/debian/copyright
	cd $(DEB)/work && chmod +x debian/rules && \
	    env -u MAKEFLAGS -u MAKELEVEL -u CFLAGS -u CPPFLAGS -u LDFLAGS TREE="$(CURDIR)" \
	    DEB_CFLAGS_MAINT_APPEND='$(SPEED)' DEB_RULES_REQUIRES_ROOT=no \
	    debian/rules binary > ../log 2>&1 || { cat $(DEB)/log; exit 1; }
	cd $(DEB) && printf 'Built $(BUILD)/deb/%s\n' *.deb
