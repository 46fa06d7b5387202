use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::{Backend, DeviceError, Place, Properties};

/// A device for tests, as slow as can be: work runs only when it is waited for, or on
/// [`Self::advance`]. It fails on demand. Clones are the same device.
///
/// It panics if memory is released while a command refers to it.
#[derive(Clone)]
pub struct Simulated(Arc<Device>);

struct Device {
    properties: Properties,
    machine: Mutex<Machine>,
    bytes: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicUsize,
}

type Hook = Arc<dyn Fn(Call) -> Result<(), DeviceError> + Send + Sync>;
type Bytes = Mutex<Vec<u8>>;

#[derive(Default)]
struct Machine {
    lanes: Vec<Lane>,
    hook: Option<Hook>,
}

#[derive(Default)]
struct Lane {
    commands: VecDeque<Command>,
    done: usize,
    submitted: usize,
}

enum Command {
    Write(Arc<Bytes>, usize, Vec<u8>),
    Copy(Arc<Bytes>, usize, Arc<Bytes>, usize, usize),
}

/// A call that [`Simulated::before_calls`] is told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Of this many bytes.
    Allocate(usize),
    /// It cannot fail.
    Release,
    /// Of a queue.
    Submit,
    /// For a fence, with this patience.
    Wait(Duration),
    /// A write, read or copy.
    Transfer,
}

/// An allocation of [`Simulated`]'s. It takes real memory only as far as it is written.
pub struct SimulatedMemory {
    bytes: Arc<Bytes>,
    len: usize,
    device: Weak<Device>,
}

/// A queue of [`Simulated`]'s.
#[derive(Clone, Copy, Debug)]
pub struct SimulatedQueue {
    lane: usize,
    in_order: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_range<T>(bytes: &Bytes, offset: usize, len: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut bytes = lock(bytes);
    let end = bytes.len().max(offset + len);
    bytes.resize(end, 0);
    work(&mut bytes[offset..][..len])
}

impl Lane {
    fn run_until(&mut self, end: usize) {
        assert!(end <= self.submitted, "waited for work that was not submitted");
        for command in self.commands.drain(..end.saturating_sub(self.done)) {
            let (target, offset, data) = match command {
                Command::Write(target, offset, data) => (target, offset, data),
                Command::Copy(source, from, target, to, len) => {
                    (target, to, with_range(&source, from, len, |range| range.to_vec()))
                }
            };
            with_range(&target, offset, data.len(), |range| range.copy_from_slice(&data));
        }
        self.done = self.done.max(end);
    }

    fn submit(&mut self) -> usize {
        self.submitted = self.done + self.commands.len();
        self.submitted
    }
}

impl Device {
    fn announce(&self, call: Call) -> Result<(), DeviceError> {
        let hook = lock(&self.machine).hook.clone();
        let result = hook.map_or(Ok(()), |hook| hook(call));
        if let Err(DeviceError::Lost(_)) = result {
            lock(&self.machine).lanes.fill_with(Lane::default);
        }
        result
    }
}

impl Drop for SimulatedMemory {
    fn drop(&mut self) {
        let Some(device) = self.device.upgrade() else { return };
        let _ = device.announce(Call::Release);
        let is_idle = Arc::strong_count(&self.bytes) == 1;
        assert!(is_idle || std::thread::panicking(), "released memory that a command refers to");
        device.bytes.fetch_sub(self.len, Relaxed);
        device.allocations.fetch_sub(1, Relaxed);
    }
}

impl Simulated {
    /// It refuses to hold more than the properties' `memory`.
    pub fn new(properties: Properties) -> Self {
        let [bytes, peak, allocations] = Default::default();
        Self(Arc::new(Device { properties, machine: Mutex::default(), bytes, peak, allocations }))
    }

    /// A new queue. It runs in order either way, but the pool cannot count on that.
    pub fn queue(&self, in_order: bool) -> SimulatedQueue {
        let lanes = &mut lock(&self.0.machine).lanes;
        lanes.push(Lane::default());
        SimulatedQueue { lane: lanes.len() - 1, in_order }
    }

    /// `hook` runs at the start of each call, which fails if it does.
    pub fn before_calls(
        &self,
        hook: impl Fn(Call) -> Result<(), DeviceError> + Send + Sync + 'static,
    ) {
        let old = lock(&self.0.machine).hook.replace(Arc::new(hook));
        drop(old);
    }

    /// Runs up to this many of the queue's submitted commands.
    pub fn advance(&self, queue: &SimulatedQueue, commands: usize) {
        let lane = &mut lock(&self.0.machine).lanes[queue.lane];
        lane.run_until(lane.submitted.min(lane.done.saturating_add(commands)));
    }

    /// How many of the queue's commands have not run.
    pub fn waiting(&self, queue: &SimulatedQueue) -> usize {
        lock(&self.0.machine).lanes[queue.lane].commands.len()
    }

    /// The bytes that are allocated.
    pub fn bytes(&self) -> usize {
        self.0.bytes.load(Relaxed)
    }

    /// The most that [`Self::bytes`] has been.
    pub fn peak(&self) -> usize {
        self.0.peak.load(Relaxed)
    }

    /// The number of allocations that exist.
    pub fn allocations(&self) -> usize {
        self.0.allocations.load(Relaxed)
    }

    fn enqueue(&self, queue: &SimulatedQueue, command: Command) -> Result<(), DeviceError> {
        self.0.announce(Call::Transfer)?;
        lock(&self.0.machine).lanes[queue.lane].commands.push_back(command);
        Ok(())
    }
}

impl Backend for Simulated {
    type Memory = SimulatedMemory;
    type Queue = SimulatedQueue;
    /// A queue, and a count of its commands.
    type Fence = (SimulatedQueue, usize);

    fn properties(&self) -> Properties {
        self.0.properties.clone()
    }

    fn is_in_order(&self, queue: &SimulatedQueue) -> bool {
        queue.in_order
    }

    fn allocate(&self, len: usize) -> Result<SimulatedMemory, DeviceError> {
        self.0.announce(Call::Allocate(len))?;
        let room = |bytes: usize| {
            Some(bytes + len).filter(|&sum| sum <= self.0.properties.memory.unwrap_or(sum))
        };
        let before = self.0.bytes.fetch_update(Relaxed, Relaxed, room);
        let before = before.map_err(|_| DeviceError::OutOfMemory("simulated".into()))?;
        self.0.peak.fetch_max(before + len, Relaxed);
        self.0.allocations.fetch_add(1, Relaxed);
        Ok(SimulatedMemory { bytes: Arc::default(), len, device: Arc::downgrade(&self.0) })
    }

    fn submit(&self, queue: &SimulatedQueue) -> Result<Self::Fence, DeviceError> {
        self.0.announce(Call::Submit)?;
        Ok((*queue, lock(&self.0.machine).lanes[queue.lane].submit()))
    }

    fn wait(&self, &(queue, end): &Self::Fence, patience: Duration) -> Result<bool, DeviceError> {
        self.0.announce(Call::Wait(patience))?;
        let lane = &mut lock(&self.0.machine).lanes[queue.lane];
        if !patience.is_zero() {
            lane.run_until(end);
        }
        Ok(lane.done >= end)
    }

    unsafe fn write(
        &self,
        queue: &SimulatedQueue,
        to: Place<Self>,
        data: &[u8],
    ) -> Result<(), DeviceError> {
        assert!(to.offset + data.len() <= to.memory.len);
        self.enqueue(queue, Command::Write(to.memory.bytes.clone(), to.offset, data.into()))
    }

    unsafe fn read(
        &self,
        queue: &SimulatedQueue,
        from: Place<Self>,
        into: &mut [u8],
    ) -> Result<(), DeviceError> {
        self.0.announce(Call::Transfer)?;
        let lane = &mut lock(&self.0.machine).lanes[queue.lane];
        let end = lane.submit();
        lane.run_until(end);
        with_range(&from.memory.bytes, from.offset, into.len(), |range| {
            into.copy_from_slice(range)
        });
        Ok(())
    }

    unsafe fn copy(
        &self,
        queue: &SimulatedQueue,
        from: Place<Self>,
        to: Place<Self>,
        len: usize,
    ) -> Result<(), DeviceError> {
        let (source, target) = (from.memory.bytes.clone(), to.memory.bytes.clone());
        self.enqueue(queue, Command::Copy(source, from.offset, target, to.offset, len))
    }
}
