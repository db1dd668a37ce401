# Builds and installs emx. docs/install.md has the details.
#
#   make                     build all that is installed
#   make install             under PREFIX, staged in DESTDIR; after `make`, this needs no cargo
#   make install-provider    only the library that MPIs load, for an emx from `cargo install`
#   make uninstall
#   make deb                 a Debian package of the same files, in target/
#
# PORTABLE=1 links for glibc 2.17 and later. BUILT=FOLDER takes what `make` has built there, and builds nothing.

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
BUILD = $(CARGO) build --release --locked
RELEASE := $(or $(BUILT),$(CARGO_TARGET_DIR)/release)
VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
export PREFIX DESTDIR LIBDIR CARGO_TARGET_DIR RELEASE VERSION PORTABLE
ifdef PORTABLE
export CARGO_TARGET_$(shell uname -m | tr a-z A-Z)_UNKNOWN_LINUX_GNU_LINKER := $(CURDIR)/packaging/link-portable
endif

# Its age tells `make install` whether there is anything to build, without asking cargo.
STAMP := $(RELEASE)/extras/stamp
SOURCES := Makefile packaging/notices Cargo.toml Cargo.lock $(shell find crates -type f ! -path '*/tests/*')

define cargo-build
@command -v $(firstword $(CARGO)) >/dev/null || { \
  echo "emx is not built, or not up to date, and there is no cargo here; install Rust, or run \`make\` as a user who has it" >&2; \
  exit 1; }
$(BUILD)
endef

define build
$(cargo-build)
mkdir -p $(RELEASE)/extras
crates/emx-mx/link-shared $(RELEASE)/libmyriexpress.a $(RELEASE)/extras/libopen-mx.so.0
for what in man bash zsh fish; do $(RELEASE)/emx generate $$what >$(RELEASE)/extras/$$what || exit; done
$(BUILD) --quiet --message-format=json | packaging/notices >$(RELEASE)/extras/notices
touch $(STAMP)
endef

.PHONY: all install install-provider uninstall deb clean
.NOTPARALLEL:

all:
	$(build)

$(STAMP): $(if $(BUILT),,$(SOURCES))
	$(build)

install: $(STAMP)
	packaging/files install

install-provider:
	$(cargo-build) --package emx-fabric
	packaging/files install-provider

uninstall:
	packaging/files uninstall

deb: $(STAMP)
	packaging/deb $(CARGO_TARGET_DIR)

clean:
	$(CARGO) clean
