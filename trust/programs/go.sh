# With cgo, so that it is linked dynamically and calls malloc from Go's threads.
cat > main.go <<'END'
package main

// #include <stdlib.h>
import "C"
import ("fmt"; "hash/crc32"; "os/exec"; "unsafe")

func main() {
	sums, total := make(chan uint32), uint32(0)
	for n := 1; n <= 400; n++ {
		go func(size int) {
			block := C.calloc(C.size_t(size), 1)
			defer C.free(block)
			bytes := unsafe.Slice((*byte)(block), size)
			copy(bytes[size/2:], fmt.Sprint(size))
			sums <- crc32.ChecksumIEEE(bytes)
		}(n << 13)
	}
	for n := 1; n <= 400; n++ { total += <-sums }
	fmt.Println(total, exec.Command("true").Run())
}
END
GOCACHE=$PWD/cache go run main.go
