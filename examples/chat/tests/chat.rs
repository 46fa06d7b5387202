//! The model against candle-transformers', and the command as a user runs it.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::{llama, mistral, qwen2};
use millpond_chat::{DEFAULT_MODEL, Files, Message, Model, Template};
use serde_json::{Value, json};

type Forward = Box<dyn FnMut(&Tensor, usize) -> candle_core::Result<Tensor>>;

fn candles(config: Value, weights: VarBuilder) -> Result<Forward> {
    Ok(match config["model_type"].as_str() {
        Some("mistral") => {
            let mut model = mistral::Model::new(&serde_json::from_value(config)?, weights)?;
            Box::new(move |tokens, position| model.forward(tokens, position))
        }
        Some("qwen2") => {
            let mut model =
                qwen2::ModelForCausalLM::new(&serde_json::from_value(config)?, weights)?;
            Box::new(move |tokens, position| model.forward(tokens, position))
        }
        _ => {
            let config = serde_json::from_value::<llama::LlamaConfig>(config)?.into_config(false);
            let model = llama::Llama::load(weights, &config)?;
            let mut cache = llama::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
            Box::new(move |tokens, position| model.forward(tokens, position, &mut cache))
        }
    })
}

/// Both models take `prompt`, and then their likeliest tokens, which are returned.
fn agree(files: &Files, mut theirs: Forward, prompt: &[u32], steps: usize) -> Result<Vec<u32>> {
    let ours = Model::load(files.json("config.json")?, &files.weights()?)?;
    let (mut cache, mut tokens) = (ours.new_cache(DType::F32)?, prompt.to_vec());
    for _ in 0..steps {
        let next = &tokens[cache.len()..];
        let input = Tensor::new(next, &Device::Cpu)?.unsqueeze(0)?;
        let expected = theirs(&input, cache.len())?.flatten_all()?;
        let found = ours.forward(next, &mut cache)?;
        let difference: f32 = (&found - &expected)?.abs()?.max(0)?.to_scalar()?;
        assert!(
            difference < 2e-3,
            "the logits differ by {difference} after {} tokens",
            tokens.len()
        );
        tokens.push(found.argmax(0)?.to_scalar()?);
        assert_eq!(tokens.last(), Some(&expected.argmax(0)?.to_scalar()?));
    }
    Ok(tokens.split_off(prompt.len()))
}

#[test]
fn greedy_tokens_equal_those_of_candles_llama() -> Result<()> {
    let files = Files::open(DEFAULT_MODEL)?;
    let (tokenizer, content) = (files.tokenizer()?, "Describe a millpond at dawn.".into());
    let text = Template::load(&files)?.render(&[Message { role: "user", content }])?;
    assert!(text.ends_with("dawn.<|im_end|>\n<|im_start|>assistant\n"), "{text}");
    let theirs = candles(files.json("config.json")?, files.weights()?)?;
    let answer = agree(&files, theirs, tokenizer.encode(text, false).unwrap().get_ids(), 24)?;
    assert!(tokenizer.decode(&answer, true).unwrap().split(' ').count() > 12);
    Ok(())
}

#[test]
fn sharded_models_of_each_kind_load_from_a_folder() -> Result<()> {
    let llama3 = json!({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
        "high_freq_factor": 4.0, "original_max_position_embeddings": 256});
    for (kind, rope, prompt) in
        [("llama", llama3, 600), ("qwen2", Value::Null, 20), ("mistral", Value::Null, 20)]
    {
        let config = json!({"model_type": kind, "vocab_size": 50, "hidden_size": 64,
            "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
            "num_key_value_heads": 2, "max_position_embeddings": 1024, "rms_norm_eps": 1e-5,
            "rope_theta": 5000.0, "rope_scaling": rope, "tie_word_embeddings": kind == "qwen2",
            "hidden_act": "silu", "sliding_window": 1024, "use_sliding_window": false,
            "max_window_layers": 2});
        let (folder, weights) = (tempfile::tempdir()?, VarMap::new());
        let builder = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
        let theirs = candles(config.clone(), builder)?;
        let mut shards = serde_json::Map::new();
        for (name, weight) in weights.data().lock().unwrap().iter() {
            let phase = name.bytes().map(f64::from).sum();
            let numbers = Tensor::arange(0.0, weight.elem_count() as f32, &Device::Cpu)?.sqr()?;
            weight.set(&(numbers.affine(0.37, phase)?.sin()? * 0.5)?.reshape(weight.shape())?)?;
            weight.save_safetensors(name, folder.path().join(name))?;
            shards.insert(name.clone(), name.as_str().into());
        }
        let write = |name, json: Value| std::fs::write(folder.path().join(name), json.to_string());
        write("model.safetensors.index.json", json!({"weight_map": shards}))?;
        write("config.json", config)?;
        let prompt = Vec::from_iter((0..prompt).map(|at| at * at % 47));
        agree(&Files::open(folder.path().to_str().unwrap())?, theirs, &prompt, 5)?;
    }
    Ok(())
}

fn chat(arguments: &[&str], typed: &str) -> Result<Output> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_millpond-chat"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    child.stdin.take().unwrap().write_all(typed.as_bytes())?;
    Ok(child.wait_with_output()?)
}

#[test]
fn the_second_answer_remembers_the_first_question() -> Result<()> {
    let ended = chat(&["--cache", "BF16"], "What is the capital of France?\r\n\nAnd of Italy?")?;
    let expected = "The capital of France is Paris.\nThe capital of Italy is Rome.\n";
    assert_eq!(String::from_utf8_lossy(&ended.stdout), expected, "{ended:?}");
    Ok(())
}

#[test]
fn what_is_wrong_with_a_model_is_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let says = |model: &str, words: &str| {
        let ended = chat(&["--model", model], "").unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(!ended.status.success() && said.contains(words), "{ended:?}");
    };
    says("./nowhere", "neither a folder nor");
    says(folder.path().to_str().unwrap(), "there is no config.json");
    let mut config: Value = Files::open(DEFAULT_MODEL)?.json("config.json")?;
    config["model_type"] = "gemma".into();
    std::fs::write(folder.path().join("config.json"), config.to_string())?;
    says(folder.path().to_str().unwrap(), "the model's type is \"gemma\"");
    Ok(())
}
