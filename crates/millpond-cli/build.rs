//! Builds the preloaded libraries, which the command carries inside it. `cargo install` installs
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
    let crates = ["", "-interpose", "-malloc", "-record", "-trace"];
    let crates = crates.map(|suffix| format!("crates/millpond{suffix}"));
    for input in crates.iter().map(String::as_str).chain(["Cargo.toml", "Cargo.lock"]) {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    println!("cargo::rustc-cfg=preload");
    for name in ["malloc", "trace"] {
        build(name, &workspace, &target);
    }
}

fn build(name: &str, workspace: &Path, target: &str) {
    let built = PathBuf::from(var("OUT_DIR").unwrap()).join("preload");
    let status = Command::new(var("CARGO").unwrap())
        .args([
            "rustc",
            "--locked",
            &format!("--package=millpond-{name}"),
            "--profile=preload",
            "--target",
            target,
        ])
        .arg("--target-dir")
        .arg(&built)
        // Full RELRO makes rustc call mimalloc through a table; the linker is told to bind at load.
        .args(["--", "-Crelro-level=partial", "-Clink-arg=-Wl,-z,now"])
        .current_dir(workspace)
        // The outer build holds the lock on its own folder, and may be a run of clippy.
        .env("CARGO_BUILD_BUILD_DIR", &built)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        // Nothing reads mimalloc's own profiler or statistics, and they slow its refills. Its
        // variables are meant for the copies in PyTorch and Arrow.
        .env("MIMALLOC_DEFINES", "MI_PROFILE=0 MI_STATS=0 MI_NO_GETENV=1")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "building millpond-{name} failed");

    let library = built.join(target).join(format!("preload/libmillpond_{name}.so"));
    let mut fingerprint = DefaultHasher::new();
    fingerprint.write(&std::fs::read(&library).expect("cargo made the library"));
    let name = name.to_uppercase();
    println!("cargo::rustc-env={name}_LIBRARY={}", library.display());
    println!("cargo::rustc-env={name}_FINGERPRINT={:016x}", fingerprint.finish());
}
