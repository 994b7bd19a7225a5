# What every example starts with, inside the stage that stage.py makes.
set -eo pipefail
declare -A daemons
others=()

# Waits until a command succeeds, for as long as the process that was started last is alive.
await() {
    until "$@" 2>/dev/null; do
        kill -0 $!
        sleep 0.02
    done
}

port_is_open() { : <"/dev/tcp/127.0.0.1/$1"; }

stop() {
    kill "$1"
    wait "$1"
}

# The commands that never end return once they are ready. A daemon replaces the one at its address.
emlio() {
    local address=default said
    case $* in
    serve\ * | mount\ *)
        [[ ! $* =~ --listen\ (127[^ ]*|[a-z][^ ]*) ]] || address=${BASH_REMATCH[1]}
        [[ $1 == serve ]] || address=$3
        [[ -z ${daemons[$address]} ]] || stop "${daemons[$address]}"
        said=$(mktemp)
        "$EMLIO" "$@" >"$said" &
        daemons[$address]=$!
        await grep -q '^listening on\|^mounted on' "$said"
        ;;
    energy\ record\ *) "$EMLIO" "$@" --duration 0.3 ;;
    *) "$EMLIO" "$@" ;;
    esac
}

# Runs a command beside the example. It must succeed.
beside() {
    "$@" &
    others+=($!)
}

finish() {
    local pid
    for pid in "${others[@]}"; do wait "$pid"; done
    for pid in "${daemons[@]}"; do stop "$pid"; done
}

# Daemons on the named hosts.
storage() {
    local host
    for host; do
        emlio serve /data/train train=/data/train val=/data/val --listen "$host" --token-file tokens
    done
}

caches() {
    local host
    for host; do
        emlio serve train=/data/train --cache-ram 64M --peers cache1,cache2,cache3 \
            --listen "$host" --token-file tokens
    done
}

# Each folder of /buckets is a bucket.
s3() {
    rclone serve s3 /buckets --addr 127.0.0.1:9100 --read-only 2>/dev/null &
    await port_is_open 9100
}

web() {
    rclone serve http /www --addr :443 --cert /keys/cert.pem --key /keys/key.pem 2>/dev/null &
    await port_is_open 443
}

influx() {
    influxd -config /keys/influxdb.conf 2>/dev/null &
    await port_is_open 8086
}

# An energy log of that name.
log() { emlio energy run --to "$1" --node "${2:-${1%.lp}}" -- sleep 0.2 >/dev/null; }
