ask() { redis-cli -s ./socket "$@"; }
start() {
    redis-server --port 0 --unixsocket ./socket --save '' --enable-debug-command yes > log &
    until [ "$(ask ping 2> /dev/null)" = PONG ]; do kill -0 $!; sleep 0.1; done
}
trap 'kill $(jobs -p) 2> /dev/null || true' EXIT
start
ask debug populate 500000 small 100
ask debug populate 300 large 500000
saved=$(ask debug digest)
until ask bgsave | grep -q started; do sleep 0.1; done
ask debug populate 200000 meanwhile 300
until [[ $(ask info persistence) == *rdb_bgsave_in_progress:0* ]]; do sleep 0.1; done
ask shutdown nosave && wait
start
[ "$(ask debug digest)" = "$saved" ] && echo "$saved"
