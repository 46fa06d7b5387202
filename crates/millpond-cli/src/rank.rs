//! Which process of a parallel job this is.

/// Each launcher's variables for the rank, the count and the rank on its machine: torchrun, Open MPI,
/// MPICH and Slurm. The innermost come first, since `srun` often starts the others.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
];

fn ranks() -> Option<(u32, Option<u32>)> {
    LAUNCHERS.into_iter().find_map(|names| {
        let [rank, count, local] = names.map(|name| std::env::var(name).ok()?.trim().parse().ok());
        Some((rank.filter(|_| count > Some(1))?, local))
    })
}

/// None unless the job has several.
pub fn own() -> Option<u32> {
    Some(ranks()?.0)
}

pub fn on_this_machine() -> u16 {
    ranks().and_then(|(_, local)| local?.try_into().ok()).unwrap_or(0)
}
