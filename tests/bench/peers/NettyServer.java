import io.netty.bootstrap.AbstractBootstrap;
import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.*;
import io.netty.channel.*;
import io.netty.channel.epoll.*;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.*;
import io.netty.channel.socket.nio.*;
import io.netty.handler.codec.http.*;
import io.netty.handler.codec.http.websocketx.*;
import io.netty.handler.codec.http2.*;
import io.netty.util.*;

/**
 * NettyServer echo|http|http2|ws|udp PORT: one event loop, pooled direct buffers, a flush per batch.
 * Without arguments it prints Netty's version and transport. It suits Netty 4.1 and 4.2.
 */
@SuppressWarnings("deprecation") // 4.1 lacks what takes the place of these classes in 4.2
public final class NettyServer {
    static final boolean EPOLL = Epoll.isAvailable(); // Debian's build has no native library

    static class Echo extends ChannelInboundHandlerAdapter {
        @Override
        public void channelRead(ChannelHandlerContext ctx, Object message) {
            ctx.write(message, ctx.voidPromise());
        }

        @Override
        public void channelReadComplete(ChannelHandlerContext ctx) {
            ctx.flush();
        }

        @Override
        public void exceptionCaught(ChannelHandlerContext ctx, Throwable cause) {
            ctx.close();
        }
    }

    static final class Hello extends Echo {
        static final ByteBuf BODY = Unpooled.unreleasableBuffer(
            Unpooled.directBuffer().writeBytes("Hello, World!".getBytes()));
        static final AsciiString LENGTH = AsciiString.cached("13");

        @Override
        public void channelRead(ChannelHandlerContext ctx, Object message) {
            if (message instanceof HttpRequest) {
                FullHttpResponse response = new DefaultFullHttpResponse(
                    HttpVersion.HTTP_1_1, HttpResponseStatus.OK, BODY.duplicate(), false);
                response.headers()
                    .set(HttpHeaderNames.CONTENT_TYPE, HttpHeaderValues.TEXT_PLAIN)
                    .set(HttpHeaderNames.CONTENT_LENGTH, LENGTH);
                ctx.write(response, ctx.voidPromise());
            }
            ReferenceCountUtil.release(message);
        }
    }

    static final class Http2Hello extends Echo {
        @Override
        public void channelRead(ChannelHandlerContext ctx, Object message) {
            if (message instanceof Http2HeadersFrame request) {
                Http2Headers headers = new DefaultHttp2Headers(false)
                    .status(HttpResponseStatus.OK.codeAsText())
                    .set(HttpHeaderNames.CONTENT_TYPE, HttpHeaderValues.TEXT_PLAIN)
                    .set(HttpHeaderNames.CONTENT_LENGTH, Hello.LENGTH);
                Http2FrameStream stream = request.stream();
                ctx.write(new DefaultHttp2HeadersFrame(headers).stream(stream));
                ctx.write(new DefaultHttp2DataFrame(Hello.BODY.duplicate(), true).stream(stream));
            }
            ReferenceCountUtil.release(message);
        }
    }

    static final class UdpEcho extends Echo {
        @Override
        public void channelRead(ChannelHandlerContext ctx, Object message) {
            DatagramPacket packet = (DatagramPacket) message;
            ctx.write(new DatagramPacket(packet.content(), packet.sender()), ctx.voidPromise());
        }
    }

    static AbstractBootstrap<?, ?> tcp(String protocol, Class<? extends ServerChannel> transport) {
        return new ServerBootstrap()
            .channel(transport)
            .option(ChannelOption.SO_BACKLOG, 4096)
            .childOption(ChannelOption.TCP_NODELAY, true)
            .childOption(ChannelOption.ALLOCATOR, PooledByteBufAllocator.DEFAULT)
            .childHandler(new ChannelInitializer<Channel>() {
                @Override
                protected void initChannel(Channel channel) {
                    switch (protocol) {
                        case "http" -> channel.pipeline().addLast(
                            new HttpServerCodec(4096, 8192, 8192, false), new Hello());
                        case "http2" -> channel.pipeline().addLast(
                            Http2FrameCodecBuilder.forServer().validateHeaders(false).build(),
                            new Http2Hello());
                        case "ws" -> channel.pipeline().addLast(
                            new HttpServerCodec(), new HttpObjectAggregator(4096),
                            new WebSocketServerProtocolHandler("/"), new Echo());
                        default -> channel.pipeline().addLast(new Echo());
                    }
                }
            });
    }

    static AbstractBootstrap<?, ?> udp() {
        InternetProtocolFamily ipv4 = InternetProtocolFamily.IPv4;
        Bootstrap bootstrap = new Bootstrap()
            .channelFactory((ChannelFactory<Channel>) () ->
                EPOLL ? new EpollDatagramChannel(ipv4) : new NioDatagramChannel(ipv4))
            .option(ChannelOption.ALLOCATOR, PooledByteBufAllocator.DEFAULT)
            .handler(new UdpEcho());
        if (EPOLL) { // with these it reads 32 datagrams by one recvmmsg(), as fyke does
            bootstrap.option(EpollChannelOption.MAX_DATAGRAM_PAYLOAD_SIZE, 2048)
                .option(ChannelOption.RCVBUF_ALLOCATOR, new FixedRecvByteBufAllocator(32 * 2048));
        }
        return bootstrap;
    }

    static void serve(AbstractBootstrap<?, ?> bootstrap, EventLoopGroup loop, String port)
        throws InterruptedException {
        bootstrap.group(loop).bind("127.0.0.1", Integer.parseInt(port)).sync()
            .channel().closeFuture().sync();
    }

    public static void main(String[] args) throws InterruptedException {
        if (args.length == 0) {
            String version = Channel.class.getPackage().getImplementationVersion();
            System.out.println("Netty " + version + " on " + (EPOLL ? "native epoll" : "NIO"));
            return;
        }
        Class<? extends ServerChannel> transport =
            EPOLL ? EpollServerSocketChannel.class : NioServerSocketChannel.class;
        serve(args[0].equals("udp") ? udp() : tcp(args[0], transport),
            EPOLL ? new EpollEventLoopGroup(1) : new NioEventLoopGroup(1), args[1]);
    }
}
