use std::ops::{Add, Sub};

/// A position in the managed range. Differences between positions are plain byte counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub usize);

impl Offset {
    /// `unit` is a power of two, here and in [`Self::up`].
    pub const fn down(self, unit: usize) -> Self {
        Self(self.0 & !(unit - 1))
    }

    pub const fn up(self, unit: usize) -> Self {
        Self(self.0 + (unit - 1)).down(unit)
    }
}

impl Add<usize> for Offset {
    type Output = Self;
    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes)
    }
}

impl Sub<usize> for Offset {
    type Output = Self;
    fn sub(self, bytes: usize) -> Self {
        Self(self.0 - bytes)
    }
}

impl Sub for Offset {
    type Output = usize;
    fn sub(self, earlier: Self) -> usize {
        self.0 - earlier.0
    }
}

/// A half-open range, never reversed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: Offset,
    pub end: Offset,
}

impl Span {
    /// Empty if `end` is not past `start`.
    pub fn between(start: Offset, end: Offset) -> Self {
        Self { start, end: end.max(start) }
    }

    pub fn at(start: Offset, len: usize) -> Self {
        Self { start, end: start + len }
    }

    pub fn len(self) -> usize {
        self.end - self.start
    }

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub fn contains(self, inner: Self) -> bool {
        self.start <= inner.start && inner.end <= self.end
    }

    pub fn overlap(self, other: Self) -> Self {
        Self::between(self.start.max(other.start), self.end.min(other.end))
    }

    /// The units that lie wholly inside.
    pub fn inner(self, unit: usize) -> Self {
        Self::between(self.start.up(unit), self.end.down(unit))
    }

    /// The units that it touches.
    pub fn outer(self, unit: usize) -> Self {
        Self::between(self.start.down(unit), self.end.up(unit))
    }

    /// The first `len` bytes, or all of it.
    pub fn prefix(self, len: usize) -> Self {
        Self::at(self.start, len.min(self.len()))
    }

    /// The last `len` bytes, or all of it.
    pub fn suffix(self, len: usize) -> Self {
        Self::between(self.end - len.min(self.len()), self.end)
    }

    /// The first `len` bytes that start on a multiple of `align`, if they fit.
    pub fn fit(self, len: usize, align: usize) -> Option<Self> {
        Some(Self::at(self.start.up(align), len)).filter(|&fit| self.contains(fit))
    }

    /// Its pieces, cut at every multiple of `unit`.
    pub fn pieces(self, unit: usize) -> impl Iterator<Item = Self> {
        let first = Some(self.start).filter(|_| !self.is_empty());
        let next = move |start: Offset| start.down(unit) + unit;
        std::iter::successors(first, move |&start| Some(next(start)).filter(|&at| at < self.end))
            .map(move |start| Self::between(start, next(start).min(self.end)))
    }
}
