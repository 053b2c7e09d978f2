# `make install PREFIX=/usr DESTDIR=stage`. Files that name a path are written straight to their
# place, so that `sudo make install` leaves nothing of root's in the build folder.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
DOCDIR ?= $(DATADIR)/doc/nearshard
SYSCONFDIR ?= $(if $(filter /usr /usr/,$(PREFIX)),,$(PREFIX))/etc
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
# The man page is made from the command's help. A cross build names an emulator to run it with.
EMULATOR ?=

INSTALL_FOLDERS := BINDIR LIBDIR INCLUDEDIR DATADIR MANDIR DOCDIR SYSCONFDIR UNITDIR SYSUSERSDIR
INSTALLED_SETTINGS = $(DESTDIR)$(SYSCONFDIR)/nearshard/nearshard.yaml
INSTALLED_MANUAL = README.md config/example.yaml $(sort $(shell find docs -type f)) \
                   $(addprefix deploy/monitoring/,alerts.yml dashboard.json)

# Each file as $(call ACTION,PATH,MODE,COMMAND), where the command prints its content.
define installed_files
$(call $(1),$(BINDIR)/nearshard,755,cat $(BUILD)/nearshard)
$(call $(1),$(LIBDIR)/$(LIBRARY_SONAME),644,cat $(BUILD)/$(LIBRARY_SONAME))
$(call $(1),$(LIBDIR)/libnearshard.a,644,cat $(BUILD)/libnearshard.a)
$(call $(1),$(LIBDIR)/pkgconfig/nearshard.pc,644,$(call print_pc,$(LIBDIR),$(INCLUDEDIR)))
$(call $(1),$(INCLUDEDIR)/nearshard.h,644,cat $(BUILD)/include/nearshard.h)
$(call $(1),$(MANDIR)/man1/nearshard.1,644,$(PRINT_MAN_PAGE))
$(call $(1),$(DATADIR)/bash-completion/completions/nearshard,644,cat deploy/shell/completion.bash)
$(call $(1),$(UNITDIR)/nearshard.service,644,$(call with_paths,deploy/systemd/nearshard.service.in))
$(call $(1),$(SYSUSERSDIR)/nearshard.conf,644,cat deploy/systemd/sysusers.conf)
$(foreach page,$(INSTALLED_MANUAL),$(call $(1),$(DOCDIR)/$(page),644,cat $(page))
)
endef

with_paths = sed -e 's|@BINDIR@|$(BINDIR)|g; s|@SYSCONFDIR@|$(SYSCONFDIR)|g; s|@DOCDIR@|$(DOCDIR)|g' $(1)
PRINT_MAN_PAGE = SYSCONFDIR=$(SYSCONFDIR) DOCDIR=$(DOCDIR) tools/man_page $(EMULATOR) $(BUILD)/nearshard

# A rename replaces a file whole, also one that a running node has mapped.
install_file = @echo "installing $(DESTDIR)$(1)"; set -e; umask 022; to="$(DESTDIR)$(1)"; \
    trap 'rm -f "$$to.new"' EXIT; mkdir -p "$${to%/*}"; $(3) >"$$to.new"; chmod $(2) "$$to.new"; \
    mv -fT "$$to.new" "$$to"
uninstall_file = @rm -fv "$(DESTDIR)$(1)"

.PHONY: install uninstall check-install-folders

# The unit and the pkg-config file hold these paths, and neither can quote every character.
check-install-folders:
	@$(foreach name,$(INSTALL_FOLDERS),case "$($(name))" in (""|[!/]*|*[!A-Za-z0-9/._+~@-]*) \
	    echo "$(name) is \"$($(name))\". Choose a PREFIX that starts with /, and has only" \
	         "letters, digits and /._+~@-" >&2; exit 1;; esac;)

install: check-install-folders all ## Install under PREFIX (/usr/local), inside DESTDIR if that is set
	@$(EMULATOR) $(BUILD)/nearshard --version >/dev/null || { echo "The man page needs the" \
	    "command to run. For a cross build, set EMULATOR; see docs/install.md." >&2; exit 1; }
	$(call installed_files,install_file)
	@ln -sf $(LIBRARY_SONAME) "$(DESTDIR)$(LIBDIR)/libnearshard.so"
	@if [ -e "$(INSTALLED_SETTINGS)" ]; then echo "keeping $(INSTALLED_SETTINGS)"; else \
	    echo "installing $(INSTALLED_SETTINGS)"; \
	    install -D -m 644 deploy/systemd/nearshard.yaml "$(INSTALLED_SETTINGS)"; fi

uninstall: check-install-folders ## Remove what `make install` put there, except edited settings
	$(call installed_files,uninstall_file)
	@rm -fv "$(DESTDIR)$(LIBDIR)/libnearshard.so"
	@if cmp -s deploy/systemd/nearshard.yaml "$(INSTALLED_SETTINGS)"; then \
	    rm -v "$(INSTALLED_SETTINGS)"; \
	elif [ -e "$(INSTALLED_SETTINGS)" ]; then echo "keeping $(INSTALLED_SETTINGS), as it was edited"; fi
	@for folder in $$(printf '%s\n' $(sort $(dir $(INSTALLED_MANUAL:%=$(DOCDIR)/%))) \
	    $(DOCDIR)/deploy $(SYSCONFDIR)/nearshard | sort -r); do \
	    [ ! -d "$(DESTDIR)$$folder" ] || rmdir --ignore-fail-on-non-empty "$(DESTDIR)$$folder"; done
