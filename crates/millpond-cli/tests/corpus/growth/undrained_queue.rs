//! A Rust program on `millpond::Allocator`, whose queue nobody drains.

#[global_allocator]
static ALLOCATOR: millpond::Allocator = millpond::Allocator;

fn main() {
    let mut queue = std::collections::LinkedList::new();
    for step in 0..2500 {
        let frame = std::hint::black_box(vec![step as u8; 1 << 20]);
        queue.push_back(frame[..3000].to_vec()); // blamed
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    std::hint::black_box(queue);
}
