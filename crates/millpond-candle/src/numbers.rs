//! Borrowed tensors of any of the three element types, read as `f32`.

use candle_core::{CpuStorage, Layout, Result, bail};
use fearless_simd::Simd;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use millpond::Element;

#[derive(Clone, Copy)]
pub enum Numbers<'a> {
    F32(&'a [f32]),
    F16(&'a [f16]),
    Bf16(&'a [bf16]),
}

impl<'a> Numbers<'a> {
    pub fn of(storage: &'a CpuStorage) -> Result<Self> {
        Ok(match storage {
            CpuStorage::F32(numbers) => Self::F32(numbers),
            CpuStorage::F16(numbers) => Self::F16(numbers),
            CpuStorage::BF16(numbers) => Self::Bf16(numbers),
            _ => bail!("expected f32, f16 or bf16"),
        })
    }

    pub fn from_bytes(element: Element, bytes: &'a [u8]) -> Self {
        match element {
            Element::F32 => Self::F32(bytemuck::cast_slice(bytes)),
            Element::F16 => Self::F16(bytemuck::cast_slice(bytes)),
            Element::Bf16 => Self::Bf16(bytemuck::cast_slice(bytes)),
        }
    }

    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::F32(numbers) => bytemuck::cast_slice(numbers),
            Self::F16(numbers) => bytemuck::cast_slice(numbers),
            Self::Bf16(numbers) => bytemuck::cast_slice(numbers),
        }
    }
}

/// Four dimensions: sequence, head, token and number.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub numbers: Numbers<'a>,
    pub start: usize,
    pub strides: [usize; 4],
}

impl<'a> View<'a> {
    pub fn of(storage: &'a CpuStorage, layout: &Layout) -> Result<Self> {
        let strides = layout.stride().try_into().map_err(candle_core::Error::wrap)?;
        Ok(Self { numbers: Numbers::of(storage)?, start: layout.start_offset(), strides })
    }

    /// The view that begins at `index`.
    #[inline(always)]
    pub fn at(self, index: [usize; 4]) -> Self {
        let offset: usize = index.iter().zip(self.strides).map(|(at, stride)| at * stride).sum();
        Self { start: self.start + offset, ..self }
    }

    /// Fills `row` from its first token.
    #[inline(always)]
    pub fn widen(self, simd: impl Simd, row: &mut [f32]) {
        #[inline(always)]
        fn each<T: Copy>(from: &[T], stride: usize, row: &mut [f32], widen: impl Fn(T) -> f32) {
            if stride == 1 {
                let from = &from[..row.len()];
                row.iter_mut().zip(from).for_each(|(to, &from)| *to = widen(from));
            } else {
                row.iter_mut().enumerate().for_each(|(at, to)| *to = widen(from[at * stride]));
            }
        }
        let (start, stride) = (self.start, self.strides[3]);
        match self.numbers {
            Numbers::F32(from) => each(&from[start..], stride, row, |number| number),
            Numbers::F16(from) if stride == 1 => {
                widen_halves(simd, &from[start..][..row.len()], row)
            }
            Numbers::F16(from) => each(&from[start..], stride, row, f16::to_f32),
            // `to_f32` treats NaN apart, which would double the work.
            Numbers::Bf16(from) => each(&from[start..], stride, row, |number| {
                f32::from_bits(u32::from(number.to_bits()) << 16)
            }),
        }
    }

    /// Asks for its first `tokens` ahead of their use, since the processor's own fetching stops at each
    /// page's end.
    #[inline(always)]
    pub fn prefetch(self, [tokens, size]: [usize; 2]) {
        const LINE: usize = 64;
        let each = if let Numbers::F32(_) = self.numbers { 4 } else { 2 };
        for token in 0..tokens {
            let start = self.at([0, 0, token, 0]).start * each;
            for line in 0..(size * each).div_ceil(LINE) {
                prefetch_index::prefetch_index(self.numbers.bytes(), start + line * LINE);
            }
        }
    }

    /// Puts the `size` numbers of each of its first `tokens` in a row of `tile`.
    #[inline(always)]
    pub fn widen_tokens(
        self,
        simd: impl Simd,
        [tokens, size]: [usize; 2],
        tile: &mut [f32],
        stride: usize,
    ) {
        for token in 0..tokens {
            self.at([0, 0, token, 0]).widen(simd, &mut tile[token * stride..][..size]);
        }
    }
}

#[inline(always)]
fn widen_halves(simd: impl Simd, from: &[f16], into: &mut [f32]) {
    // `half` makes a call for each eight numbers, which takes longer than all else in decoding.
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = simd.level().as_avx2().filter(|_| from.len().is_multiple_of(8)) {
        fearless_simd::kernel!(
            #[inline(always)]
            fn widen(avx2: Avx2, from: &[[f16; 8]], into: &mut [[f32; 8]]) {
                for (from, into) in from.iter().zip(into) {
                    *into =
                        bytemuck::cast(std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(*from)));
                }
            }
        );
        return widen(avx2, from.as_chunks().0, into.as_chunks_mut().0);
    }
    let _ = simd;
    from.convert_to_f32_slice(into);
}
