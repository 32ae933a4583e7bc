export AWS_EC2_METADATA_DISABLED := true

# The tests spend most of their time waiting, so more run at once than there are cores.
TEST_THREADS ?= 4
LINTERS := target/linters
TOOLS := target/tools
OPENSTACK := tests/labs/openstack/lab
LAB_TESTS := cargo test --locked --workspace --test end-to-end -- --ignored --test-threads 1
BINARY := target/release/hostler
DIST := dist
REVISION := 1

.PHONY: demo build dist test test-labs test-install lint bench wasm-target

demo: wasm-target
	cargo run --locked --package hostler -- demo

build: wasm-target
	cargo build --locked --release --package hostler

# A tarball and a .deb. To pack a binary that is built already: make dist BINARY=path
dist: $(if $(filter file,$(origin BINARY)),build)
	packaging/dist "$(BINARY)" "$(DIST)" "$(REVISION)"

test: wasm-target
	cargo test --locked --workspace -- --test-threads $(TEST_THREADS)

# Needs root and Debian 12: it starts a real OpenStack on loopback, and each LXD test its own LXD.
# Tokens that last a minute make OpenStack's services log in for every request, which is slow,
# so only one test has them.
test-labs: wasm-target $(TOOLS)/installed
	tests/labs/lxd/lab install
	cargo test --locked --workspace --no-run
	lab=$$(mktemp -d) && trap '$(OPENSTACK) down $$lab; rm -rf $$lab' EXIT && \
	$(OPENSTACK) up $$lab && $(LAB_TESTS) --skip short_tokens && \
	$(OPENSTACK) down $$lab && LAB_TOKEN_SECONDS=60 $(OPENSTACK) up $$lab && $(LAB_TESTS) short_tokens

# Installs the last commit as a user would, away from the checkout. It is a release build from nothing.
test-install: wasm-target
	root=$$(mktemp -d) && trap 'rm -rf "$$root"' EXIT && \
	export RUSTUP_TOOLCHAIN=$$(rustc --print sysroot) && cd "$$root" && \
	cargo install --locked --git "file://$(CURDIR)" --root "$$root" hostler && bin/hostler demo

lint: wasm-target $(LINTERS)/installed
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(LINTERS)/bin/ruff check
	$(LINTERS)/bin/ruff format --check
	$(LINTERS)/bin/mypy

# For a part of it: make bench BENCH="--only scale"
bench: build
	python3 -B -m tests.bench target/release/hostler $(BENCH)

wasm-target:
	@test -d "$$(rustc --print target-libdir --target wasm32-wasip2)" || rustup target add wasm32-wasip2

$(LINTERS)/installed: tests/linters.txt
	python3 -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet --requirement $<
	touch $@

# Ansible and cloud-init, to judge what Hostler writes for them. cloud-init is unpacked, not installed.
$(TOOLS)/installed: tests/tools.txt tests/linters.txt providers/examples/python/requirements.txt
	python3 -m venv --clear $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --requirement $<
	cd $(TOOLS) && (apt-get -q download cloud-init || (apt-get -q update && apt-get -q download cloud-init))
	dpkg-deb -x $(TOOLS)/cloud-init_*.deb $(TOOLS)/cloud-init
	touch $@
