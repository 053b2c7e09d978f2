# What a release is made of, and the tests of every way to install it.

DIST_NAME := nearshard-$(VERSION)
DEB_MAINTAINER ?= nearshard maintainers <maintainers@nearshard.invalid>

.PHONY: dist deb test-install

# Uncommitted work is included, but no new name at the top, where users keep their models.
dist: ## Make a source tarball, from a git checkout
	@[ -e .git ] || { echo "'make dist' needs a git checkout." >&2; exit 1; }
	@mkdir -p $(BUILD)
	@git ls-files -z --cached --others --exclude-standard --deduplicate \
	    -- $$(git ls-tree --name-only HEAD) >$(BUILD)/dist-files
	@tar --create --gzip --file $(BUILD)/$(DIST_NAME).tar.gz \
	    --owner=0 --group=0 --numeric-owner --mode=go-w,a+rX --mtime=@$$(git log -1 --format=%ct) \
	    --transform 's|^|$(DIST_NAME)/|S' --ignore-failed-read --warning=no-failed-read \
	    --no-recursion --null --files-from $(BUILD)/dist-files
	@echo "made $(BUILD)/$(DIST_NAME).tar.gz"

deb: ## Set up, build, and make a Debian package for this machine's architecture
	@$(SETUP) deb
	+@$(SUBMAKE) all
	+@MAKE="$(MAKE)" deploy/debian/assemble $(BUILD) $(VERSION) "$(DEB_MAINTAINER)"

test-install: ## Test the package, the tarball, clang, llhttp and arm64 (downloads Debian packages)
	@$(SETUP) test install
	+@$(SUBMAKE) all
	$(PYTEST) -n 2 --dist loadfile tests/install
