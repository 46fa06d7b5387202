cat > Main.java <<'END'
import java.nio.ByteBuffer;
import java.util.stream.IntStream;
import java.util.zip.CRC32;

class Main {
    public static void main(String[] arguments) throws Exception {
        System.out.println(IntStream.range(1, 600).parallel().mapToLong(n -> {
            var sum = new CRC32();
            sum.update(ByteBuffer.allocateDirect(n << 14).put(String.valueOf(n).repeat(n).getBytes()).rewind());
            return sum.getValue();
        }).sum() + new ProcessBuilder("true").start().waitFor());
    }
}
END
java -Xmx512m Main.java
