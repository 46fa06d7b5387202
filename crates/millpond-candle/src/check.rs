//! Errors that name the tensor, what it is, and what it should be.

use candle_core::{CpuStorage, DType, Result, Storage, Tensor, bail};

use crate::element_of;

/// Returns its dimensions: batch, heads, tokens and head size.
pub fn heads_of(name: &str, tensor: &Tensor, dtype: DType) -> Result<[usize; 4]> {
    floats_on_cpu(name, tensor)?;
    if tensor.dtype() != dtype {
        bail!("{name} are {:?}, and must be {dtype:?}. Use `to_dtype`", tensor.dtype());
    }
    match *tensor.dims() {
        [batch, heads, tokens, size] if heads > 0 && size > 0 => Ok([batch, heads, tokens, size]),
        ref dims => bail!("{name} have the shape {dims:?}, not (batch, heads, tokens, head size)"),
    }
}

pub fn cpu(storage: &Storage) -> Result<&CpuStorage> {
    match storage {
        Storage::Cpu(storage) => Ok(storage),
        _ => bail!("expected a tensor on the CPU"),
    }
}

pub fn floats_on_cpu(name: &str, tensor: &Tensor) -> Result<()> {
    if !tensor.device().is_cpu() {
        bail!(
            "{name} are on {:?}, and millpond-candle runs on the CPU",
            tensor.device().location()
        );
    }
    element_of(tensor.dtype()).map(drop).or_else(|error| bail!("cannot use {name}: {error}"))
}
