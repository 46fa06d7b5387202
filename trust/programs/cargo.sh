cargo build --quiet --locked --release --manifest-path "$ROOT/Cargo.toml" --target-dir . --package millpond-record
sha256sum release/libmillpond_record.rlib
