public class Chain {
    static volatile double sink;

    static double spin() {
        double sum = 0;
        for (int round = 0; round < 100000; round++) sum += Math.sqrt(round);
        return sum;
    }

    static void outer() {
        for (long start = System.nanoTime(); System.nanoTime() - start < 1500000000L; ) sink = spin();
    }

    public static void main(String[] arguments) {
        outer();
    }
}
