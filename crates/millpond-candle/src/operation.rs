//! Attention as candle's custom operations. Their results are new vectors, which candle owns.

use candle_core::{
    CpuStorage, CustomOp1, CustomOp2, CustomOp3, Layout, Result, Shape, Tensor, bail,
};
use half::{bf16, f16};

use crate::kernel::{Job, Sizes};
use crate::numbers::{Numbers, View};
use crate::past::Past;
use crate::{Attention, KvCache, check};

const NAME: &str = "millpond-attention";

pub struct Call<'a> {
    pub attention: &'a Attention,
    pub sizes: Sizes,
    /// Broadcast already.
    pub mask: Option<Tensor>,
}

impl Call<'_> {
    fn run(&self, queries: View, past: Past) -> Result<(CpuStorage, Shape)> {
        let &Self { attention, sizes, .. } = self;
        let mask = self.mask.as_ref().map(Tensor::storage_and_layout);
        let mask = mask.as_ref().map(|(storage, layout)| View::of(check::cpu(storage)?, layout));
        let level = fearless_simd::Level::new();
        let job = Job { attention, sizes, queries, past, mask: mask.transpose()?, level };
        let output = match queries.numbers {
            Numbers::F32(_) => CpuStorage::F32(job.run(|number| number)?),
            Numbers::F16(_) => CpuStorage::F16(job.run(f16::from_f32)?),
            Numbers::Bf16(_) => CpuStorage::BF16(job.run(bf16::from_f32)?),
        };
        Ok((output, (sizes.batch, sizes.heads, sizes.queries, sizes.value_size).into()))
    }
}

impl CustomOp3 for Call<'_> {
    fn name(&self) -> &'static str {
        NAME
    }

    fn cpu_fwd(
        &self,
        queries: &CpuStorage,
        query_layout: &Layout,
        keys: &CpuStorage,
        key_layout: &Layout,
        values: &CpuStorage,
        value_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (keys, values) = (View::of(keys, key_layout)?, View::of(values, value_layout)?);
        let past = Past::Tensors { keys, values, len: key_layout.dims()[2] };
        self.run(View::of(queries, query_layout)?, past)
    }
}

pub struct CallOnCache<'a> {
    pub call: Call<'a>,
    pub cache: &'a KvCache,
    pub layer: usize,
}

impl CustomOp1 for CallOnCache<'_> {
    fn name(&self) -> &'static str {
        NAME
    }

    fn cpu_fwd(&self, queries: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let past = Past::Pages { sequences: self.cache.sequences(), layer: self.layer };
        self.call.run(View::of(queries, layout)?, past)
    }
}

/// Ties a result, its first argument, to an input that it came from.
pub struct NoGradient;

impl CustomOp2 for NoGradient {
    fn name(&self) -> &'static str {
        NAME
    }

    fn cpu_fwd(
        &self,
        result: &CpuStorage,
        layout: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        Ok((result.clone(), layout.shape().clone()))
    }

    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        bail!("millpond-candle's attention has no gradient. Train with candle's own operations")
    }
}
