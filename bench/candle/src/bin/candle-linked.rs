//! With millpond as the global allocator.

#[global_allocator]
static ALLOCATOR: millpond::Allocator = millpond::Allocator;

fn main() -> candle_core::Result<()> {
    millpond_bench_candle::main()
}
