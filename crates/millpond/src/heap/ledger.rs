//! The bytes in use, small and large, against the limit.
#![forbid(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub struct Ledger {
    small: AtomicUsize,
    large: AtomicUsize,
    peak: AtomicUsize,
    /// Zero for none.
    limit: AtomicUsize,
}

impl Ledger {
    pub const fn new() -> Self {
        Self {
            small: AtomicUsize::new(0),
            large: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            limit: AtomicUsize::new(0),
        }
    }

    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    pub fn limit(&self) -> Option<usize> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit > 0)
    }

    pub fn small(&self) -> usize {
        self.small.load(SeqCst)
    }

    pub fn large(&self) -> usize {
        self.large.load(SeqCst)
    }

    pub fn used(&self) -> usize {
        self.small() + self.large()
    }

    pub fn room(&self) -> usize {
        self.limit().map_or(usize::MAX, |limit| limit.saturating_sub(self.used()))
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Separate from charging, so that a request which the system then refuses leaves no mark.
    pub fn note_peak(&self) {
        if self.used() > self.peak() {
            self.peak.fetch_max(self.used(), Relaxed);
        }
    }

    pub fn charge_small(&self, bytes: usize) -> bool {
        self.charge(&self.small, bytes)
    }

    pub fn charge_large(&self, bytes: usize) -> bool {
        self.charge(&self.large, bytes)
    }

    pub fn refund_small(&self, bytes: usize) {
        self.small.fetch_sub(bytes, SeqCst);
    }

    pub fn refund_large(&self, bytes: usize) {
        self.large.fetch_sub(bytes, SeqCst);
    }

    fn charge(&self, account: &AtomicUsize, bytes: usize) -> bool {
        // Checked first, so that a hopeless request never makes another thread's fail.
        if bytes > self.room() {
            return false;
        }
        account.fetch_add(bytes, SeqCst);
        let fits = bytes == 0 || self.limit().is_none_or(|limit| self.used() <= limit);
        if !fits {
            account.fetch_sub(bytes, SeqCst);
        }
        fits
    }
}
