import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.uring.*;

/**
 * NettyUring echo|http|http2|ws PORT: NettyServer on io_uring, which needs Netty 4.2.
 * Without arguments it prints whether the kernel allows it.
 */
public final class NettyUring {
    public static void main(String[] args) throws InterruptedException {
        if (args.length == 0) {
            System.out.println(IoUring.isAvailable());
            return;
        }
        NettyServer.serve(NettyServer.tcp(args[0], IoUringServerSocketChannel.class),
            new MultiThreadIoEventLoopGroup(1, IoUringIoHandler.newFactory()), args[1]);
    }
}
