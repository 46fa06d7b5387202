//! A model's files, in a folder or on the Hugging Face hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;

pub enum Files {
    Folder(PathBuf),
    Hub(HFRepositorySync<RepoTypeModel>),
}

impl Files {
    /// `model` is a folder, or `owner/name` on the hub.
    pub fn open(model: &str) -> Result<Self> {
        match model.trim().split_once('/') {
            _ if Path::new(model).is_dir() => Ok(Self::Folder(model.into())),
            Some((owner, name)) if !matches!(owner, "" | "." | "..") && !name.contains('/') => {
                Ok(Self::Hub(HFClientSync::new()?.model(owner, name)))
            }
            _ => bail!("{model:?} is neither a folder nor `owner/name` of a model on the hub"),
        }
    }

    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Self::Hub(hub) => {
                match hub.download_file().filename(file).progress(Bar::new(file)).send() {
                    Err(HFError::EntryNotFound { .. }) => Ok(None),
                    found => {
                        found.map(Some).with_context(|| format!("cannot get {file} from {self}"))
                    }
                }
            }
        }
    }

    pub fn get(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| format!("there is no {file} in {self}"))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        let bytes = std::fs::read(self.get(file)?)?;
        serde_json::from_slice(&bytes).with_context(|| format!("cannot read {file} of {self}"))
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let tokenizer = Tokenizer::from_file(self.get("tokenizer.json")?);
        tokenizer.map_err(anyhow::Error::from_boxed).context("cannot read tokenizer.json")
    }

    /// Memory-mapped, and read as f32, since candle has no bf16 product on the CPU.
    pub fn weights(&self) -> Result<VarBuilder<'static>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let paths = match self.find("model.safetensors")? {
            Some(path) => vec![path],
            None => {
                let index: Index = self
                    .json("model.safetensors.index.json")
                    .context("found no model.safetensors")?;
                let shards = BTreeSet::from_iter(index.weight_map.values());
                shards.into_iter().map(|shard| self.get(shard)).collect::<Result<_>>()?
            }
        };
        // SAFETY: as with any mapped file, nothing may change it while the model loads.
        Ok(unsafe { VarBuilder::from_mmaped_safetensors(&paths, DType::F32, &Device::Cpu)? })
    }
}

impl std::fmt::Display for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => write!(f, "{folder:?}"),
            Self::Hub(hub) => write!(f, "{:?} on the hub", hub.repo_path()),
        }
    }
}

struct Bar(ProgressBar);

impl Bar {
    fn new(file: &str) -> Self {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is right"));
        Self(bar.with_message(file.escape_debug().to_string()))
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let (done, total) = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) if !files.is_empty() => {
                (files[0].bytes_completed, files[0].total_bytes)
            }
            &ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => (bytes_completed, total_bytes),
            _ => return,
        };
        self.0.set_length(total);
        self.0.set_position(done);
    }
}
