cat > main.js <<'END'
const {Worker, isMainThread, parentPort} = require('worker_threads'), zlib = require('zlib');
const hash = require('crypto').createHash('sha256');
for (let n = 1; n < 150; n++) {
  const rows = JSON.stringify(Array.from({length: n * 200}, (_, i) => ({i, text: 'x'.repeat(i % 50)})));
  hash.update(zlib.gunzipSync(zlib.gzipSync(rows))).update(Buffer.alloc(n << 16, n));
}
if (!isMainThread) parentPort.postMessage(hash.digest('hex'));
else new Worker(__filename).on('message', theirs => console.log(theirs, hash.digest('hex')));
END
node main.js
