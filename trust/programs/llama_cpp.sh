python "$ROOT/examples/cases/small_model.py" model.gguf
"$LLAMA/llama-quantize" model.gguf small.gguf q8_0 > /dev/null
"$LLAMA/llama-completion" -m small.gguf -p hello -n 1000 --ignore-eos --seed 1 -t 1 -no-cnv | sha256sum
