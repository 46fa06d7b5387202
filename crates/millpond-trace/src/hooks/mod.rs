//! The functions that the program calls. Their safety contracts are C's.

mod exit;
mod interface;
mod malloc;
mod mapping;
pub mod objects;

pub fn look_up_symbols() {
    exit::look_up_at_exit();
    exit::look_up_symbols();
    mapping::look_up_symbols();
}
