python - <<'END'
import mlx.core as mx, mlx.nn as nn, mlx.optimizers
mx.random.seed(0)
model, optimizer = nn.TransformerEncoder(2, 128, 4), mlx.optimizers.Adam(1e-3)
step = nn.value_and_grad(model, lambda x: (model(x, None) - x).square().mean())
for tokens in range(20, 320, 20):
    loss, gradients = step(mx.random.normal((4, tokens, 128)))
    optimizer.update(model, gradients)
    mx.eval(model.parameters(), optimizer.state)
print(loss.item())
END
