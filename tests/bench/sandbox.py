"""What the sandbox costs, as measured by host/sandbox/examples/overhead.rs."""

import json
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def run(binary: Path) -> None:
    """Builds the example beside `binary`, which is a release build."""
    # Naming both packages gives wasmtime the binary's features, so it is not built again.
    example = ["--package=hostler", "--package=hostler-sandbox", "--example=overhead"]
    subprocess.run(
        ["cargo", "build", "--locked", "--release", *example], cwd=REPOSITORY, check=True
    )
    measured = json.loads(subprocess.check_output([binary.parent / "examples/overhead"]))

    call_s, spawn_s = measured["call"]["call_s"], measured["call"]["spawn_s"]
    print(f"sandbox        one call     {call_s * 1e6:8.0f} µs")
    print(f"process        one spawn    {spawn_s * 1e6:8.0f} µs")
    print(f"=> a call costs 1/{spawn_s / call_s:.1f} of spawning a process")
    for name, load in measured["loads"].items():
        compile_s, cached_s = load["compile_s"], load["cached_s"]
        print(
            f"=> {name} ({load['bytes'] / 1024:.0f} KiB) loads from the cache in"
            f" {cached_s * 1e3:.1f} ms, {compile_s / cached_s:.0f}x faster than"
            f" compiling it in {compile_s * 1e3:.0f} ms"
        )
