package main

/*
__attribute__((noinline)) static void c_spin(void) {
	for (volatile long round = 0; round < 2000000; round++) {}
}
__attribute__((noinline)) static void c_outer(void) { c_spin(); __asm__ volatile(""); }
*/
import "C"

import "time"

//go:noinline
func outer() {
	for start := time.Now(); time.Since(start) < 800*time.Millisecond; {
		C.c_outer()
	}
}

func main() {
	outer()
}
