//! On whichever `malloc` is loaded.

fn main() -> candle_core::Result<()> {
    millpond_bench_candle::main()
}
