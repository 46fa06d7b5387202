//! Builds the command for the wheel, since maturin builds a module or a program but not both.
//!
//! It is not a Python script, whose interpreter would slow each start and change the signals and the
//! locale that the user's program inherits.

use std::env::var;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    // maturin sets it, and a run of clippy does not.
    println!("cargo::rerun-if-env-changed=PYO3_BUILD_EXTENSION_MODULE");
    if var("PYO3_BUILD_EXTENSION_MODULE").is_err() {
        return;
    }
    let workspace = Path::new(&var("CARGO_MANIFEST_DIR").unwrap()).join("../..");
    for input in ["crates", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let (out, target) = (PathBuf::from(var("OUT_DIR").unwrap()), var("TARGET").unwrap());
    // The outer build holds the lock on its own folder.
    let built = out.join("command");
    let status = Command::new(var("CARGO").unwrap())
        .args(["build", "--locked", "--package=millpond-cli", "--release", "--target", &target])
        .arg("--target-dir")
        .arg(&built)
        .current_dir(workspace)
        .env("CARGO_BUILD_BUILD_DIR", &built)
        .status()
        .expect("cargo runs");
    assert!(status.success(), "building the command failed");
    std::fs::copy(built.join(target).join("release/millpond"), out.join("millpond"))
        .expect("cargo made the command");
}
