export AWS_EC2_METADATA_DISABLED := true

# The tests spend most of their time waiting, so more run at once than there are cores.
TEST_THREADS ?= 4
LINTERS := target/linters

.PHONY: demo build test test-labs lint bench wasm-target

demo: wasm-target
	cargo run --locked --package hostler -- demo

build: wasm-target
	cargo build --locked --release --package hostler

test: wasm-target
	cargo test --locked --workspace -- --test-threads $(TEST_THREADS)

# Needs root and Debian 12: it starts a real OpenStack on loopback, with tokens that last a minute.
test-labs: wasm-target
	cargo test --locked --workspace --no-run
	lab=$$(mktemp -d) && trap 'tests/labs/openstack/lab down $$lab; rm -rf $$lab' EXIT && \
	LAB_TOKEN_SECONDS=60 tests/labs/openstack/lab up $$lab && \
	cargo test --locked --workspace --test end-to-end -- --ignored --test-threads 1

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
