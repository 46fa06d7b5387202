//! Builds the preloaded library, which the command carries inside it. `cargo install` installs
//! only programs, and stable Cargo cannot depend on another crate's shared library.

use std::env::var;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(preload)");
    let target = var("TARGET").unwrap();
    if !["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&target.as_str()) {
        return;
    }
    let workspace = Path::new(&var("CARGO_MANIFEST_DIR").unwrap()).join("../..");
    for input in ["Cargo.toml", "Cargo.lock", "crates/millpond", "crates/millpond-malloc"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let built = PathBuf::from(var("OUT_DIR").unwrap()).join("preload");
    let status = Command::new(var("CARGO").unwrap())
        .args([
            "rustc",
            "--locked",
            "--package=millpond-malloc",
            "--profile=preload",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&built)
        // Full RELRO makes rustc call mimalloc through a table; the linker is told to bind at load.
        .args(["--", "-Crelro-level=partial", "-Clink-arg=-Wl,-z,now"])
        .current_dir(workspace)
        // The outer build holds the lock on its own folder, and may be a run of clippy.
        .env("CARGO_BUILD_BUILD_DIR", &built)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        // Nothing reads mimalloc's own profiler or statistics, and they slow its refills.
        .env("MIMALLOC_DEFINES", "MI_PROFILE=0 MI_STATS=0")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "building the preloaded library failed");

    let library = built.join(target).join("preload/libmillpond_malloc.so");
    let mut fingerprint = DefaultHasher::new();
    fingerprint.write(&std::fs::read(&library).expect("cargo made the library"));
    println!("cargo::rustc-cfg=preload");
    println!("cargo::rustc-env=MALLOC_LIBRARY={}", library.display());
    println!("cargo::rustc-env=MALLOC_FINGERPRINT={:016x}", fingerprint.finish());
}
