//! Runs the cases of the C and C++ programs in `tests/programs`.

use std::os::unix::process::ExitStatusExt;

use super::*;

fn case(
    source: &str,
    flags: &[&str],
    options: &[&str],
    name: &str,
) -> (tempfile::TempDir, Command) {
    let directory = tempfile::tempdir().unwrap();
    let compiler = if source.ends_with(".cpp") { "c++" } else { "cc" };
    let program = compile(compiler, source, flags, directory.path().join("program"));
    compile("cc", "plugin.c", &["-shared", "-fPIC"], directory.path().join("plugin.so"));
    let mut command = run(options, [program.as_os_str(), name.as_ref()]);
    command.current_dir(&directory);
    (directory, command)
}

macro_rules! silent_cases {
    ($source:literal: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            assert_eq!(case($source, &[], &[], stringify!($name)).1.succeed().err, "");
        }
    )*};
}

silent_cases! { "contract.c":
    blocks_are_aligned_distinct_and_usable_to_the_end
    calloc_clears_recycled_memory
    calloc_clears_memory_that_was_locked
    realloc_keeps_contents_between_all_sizes
    a_slowly_growing_object_rarely_moves
    every_alignment_is_honoured
    impossible_requests_fail_and_lose_nothing
    free_keeps_errno
    the_heap_can_be_inspected_and_trimmed
    pointers_from_glibc_go_back_to_glibc
}

silent_cases! { "bounds.c":
    idle_memory_goes_back_and_the_keeper_ends
    idle_small_objects_go_back_too
    survivors_do_not_pin_their_frames
    a_locked_page_does_not_keep_the_rest
    large_and_small_share_one_peak
    a_crowd_of_threads_is_never_refused
    the_cache_gives_way_to_direct_mappings
    sparse_tables_stay_cheap
    barely_used_blocks_leave_nothing_behind
    a_big_realloc_needs_no_second_copy
    an_address_limit_set_later_leaves_room
    the_cache_fits_a_new_address_limit_at_once
    freed_addresses_can_be_mapped_at_once
    scarce_mappings_are_left_to_the_program
    nothing_moves_once_mpi_is_loaded
}

silent_cases! { "process.c":
    fork_while_threads_allocate
    trim_while_threads_allocate
    threads_come_and_go
    fork_handlers_may_allocate
    fork_leaves_no_cache_and_no_thread
    fork_while_stdio_allocates
    a_free_during_fork_still_goes_back
    calls_for_lone_threads_still_work
    the_keeper_takes_no_signal_and_no_descriptor
    nothing_is_released_at_exit
    little_stack_is_needed
    the_keeper_is_gone_when_the_user_changes
    pages_stay_once_the_program_has_asked_for_that
}

#[test]
fn output_is_flushed_when_the_main_thread_ends_first() {
    assert_eq!(
        case("process.c", &[], &[], "main_thread_ends_first").1.succeed().out,
        "flushed at exit"
    );
}

#[test]
fn the_loader_may_free_large_blocks_also_when_run_as_a_command() {
    const NAME: &str = "the_loader_may_free_large_blocks";
    let (directory, mut direct) = case("process.c", &[], &[], NAME);
    direct.succeed();
    // A deadlock here has every signal blocked.
    run(&[], ["timeout", "--signal=KILL", "60", "ld.so", "./program", NAME])
        .current_dir(&directory)
        .succeed();
}

#[test]
fn shrinking_never_fails() {
    case("bounds.c", &[], &["--limit", "30M"], "shrinking_never_fails").1.succeed();
}

#[test]
fn moves_can_be_turned_off() {
    case("bounds.c", &[], &[], "moves_are_off").1.env("MILLPOND_MOVES", "off").succeed();
}

#[test]
fn a_wrong_free_of_a_large_block_aborts_with_one_line() {
    for (name, call) in
        [("double_free", "free"), ("inner_free", "free"), ("realloc_after_free", "realloc")]
    {
        let ended = case("contract.c", &[], &[], name).1.finish();
        assert_eq!(ended.status.signal(), Some(libc::SIGABRT));
        assert!(ended.err.starts_with(&format!("millpond: invalid {call} of 0x")), "{}", ended.err);
        assert_eq!(ended.err.lines().count(), 1);
    }
}

#[test]
fn the_limit_refuses_with_a_line_that_has_the_numbers() {
    for (name, start) in [
        ("large_blocks_meet_the_limit", "millpond: refused 60.0 MiB: 6"),
        ("small_objects_meet_the_limit", "millpond: refused 64.0 KiB: "),
    ] {
        let said = case("bounds.c", &[], &["--limit", "100M"], name).1.succeed().err;
        assert!(said.starts_with(start) && said.contains("of the 100.0 MiB limit"), "{said}");
    }
}

#[test]
fn cpp_operators_follow_the_standard_also_when_replaced() {
    for flags in [&[][..], &["-DREPLACED"]] {
        for name in ["every_form_pairs_up", "failure_throws_or_gives_null"] {
            case("operators.cpp", flags, &[], name).1.succeed();
        }
    }
    case("operators.cpp", &[], &["--limit", "100M"], "the_new_handler_can_make_room").1.succeed();
}
