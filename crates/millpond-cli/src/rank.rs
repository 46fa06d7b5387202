//! Which process of a parallel job this is.

/// Each launcher's variables for the rank and for the count: torchrun, Open MPI, MPICH and Slurm. The
/// innermost come first, since `srun` often starts the others.
const LAUNCHERS: [[&str; 2]; 4] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

/// None unless the job has several.
pub fn own() -> Option<u32> {
    LAUNCHERS.into_iter().find_map(|names| {
        let [rank, count] = names.map(|name| std::env::var(name).ok()?.trim().parse::<u32>().ok());
        rank.filter(|_| count > Some(1))
    })
}
