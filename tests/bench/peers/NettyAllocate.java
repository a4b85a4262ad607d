import io.netty.buffer.ByteBuf;
import io.netty.buffer.PooledByteBufAllocator;
import io.netty.util.concurrent.FastThreadLocalThread;
import java.lang.management.ManagementFactory;

/** The work of churn.h for Netty's pool, on the kind of thread that an event loop uses. */
public final class NettyAllocate {
    static final int PAIRS = 2_000_000, LIVE = 1000, WARM_UPS = 3;
    static final int[] SIZES = {256, 8192, 65536};
    static final ByteBuf[] BLOCKS = new ByteBuf[LIVE];
    static long random = 1;

    static double secondsPerPair() {
        long start = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        for (int i = 0; i < PAIRS; i++) {
            random = random * 6364136223846793005L + 1442695040888963407L;
            int slot = (int) ((random >>> 40) % LIVE);
            int size = SIZES[(int) ((random >>> 24 & 0xffff) % SIZES.length)];
            if (BLOCKS[slot] != null) {
                BLOCKS[slot].release();
            }
            BLOCKS[slot] = PooledByteBufAllocator.DEFAULT.directBuffer(size).writeByte(1);
        }
        long end = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        return (end - start) / 1e9 / PAIRS;
    }

    public static void main(String[] args) {
        new FastThreadLocalThread(() -> {
            for (int i = 0; i < WARM_UPS; i++) {
                secondsPerPair();
            }
            System.out.println(secondsPerPair());
        }).start();
    }
}
