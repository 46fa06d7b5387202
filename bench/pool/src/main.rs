//! Prints tables, and for each target a line of `target`, its name, the figure and the most allowed,
//! between tabs.

mod attention;
#[path = "../../../crates/millpond/examples/kernels/mod.rs"]
mod kernels;
mod lasting;
mod policies;
mod traces;
mod transfers;

use kernels::Failure;
use kernels::opencl::OnOpenCl;
use kernels::wgpu::OnWgpu;

fn target(name: &str, figure: f64, most: f64) {
    println!("target\t{name}\t{figure}\t{most}");
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn mib(bytes: usize) -> f64 {
    bytes as f64 / 1048576.0
}

fn main() -> Result<(), Failure> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [case, rounds] = &arguments[..] else { return Err("usage: pool CASE ROUNDS".into()) };
    let rounds = rounds.parse()?;
    match case.as_str() {
        "opencl" => attention::compare(OnOpenCl::open, 512, 1.10, rounds),
        "wgpu" => attention::compare(OnWgpu::open, 256, 1.25, rounds),
        "cubecl" => traces::compare(rounds),
        "transfers" => transfers::compare(rounds),
        "steps" => lasting::steps(OnOpenCl::open).and_then(|()| lasting::steps(OnWgpu::open)),
        "exit" => lasting::exit(rounds),
        "exit-kept" | "exit-dropped" => lasting::fill_and_end(case == "exit-kept"),
        _ => Err(format!("unknown case {case}").into()),
    }
}
