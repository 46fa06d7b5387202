//! Libraries that keep what the program has dropped. To `malloc`, that memory is as live as any.

use crate::finding::{Cause, Finding};
use crate::words::file_name;

/// How its file's name starts, part of its allocating function's, what it can explain, and the cure.
const KEEPERS: [(&str, &str, [Cause; 2], &str); 2] = [
    (
        "libmlx",
        "allocator::",
        [Cause::Growth, Cause::Plateau],
        "MLX keeps freed arrays in its buffer cache. If `mx.get_cache_memory()` is about this size, \
         that is all it is: bound it with `mx.set_cache_limit()`, or call `mx.clear_cache()`.",
    ),
    (
        "libpocl",
        "pocl_aligned_malloc",
        [Cause::Growth, Cause::Peak],
        "OpenCL frees a dropped buffer only when the work queued on it has run, so temporaries pile \
         up while the host is ahead. Wait for the queue more often, or take buffers from millpond's \
         pool, which reuses them in the queue's order.",
    ),
];

/// The library's cure comes before the general one.
pub fn advise(finding: &mut Finding) {
    let Some(frame) = finding.place.inside.first().or(finding.place.stack.first()) else { return };
    let keeper = KEEPERS.iter().find(|(library, function, causes, _)| {
        causes.contains(&finding.cause)
            && file_name(&frame.module).starts_with(library)
            && frame.function.contains(function)
    });
    if let Some((.., cure)) = keeper {
        finding.advice = format!("{cure} Otherwise: {}", finding.advice);
    }
}
