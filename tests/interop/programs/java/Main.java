import com.xxl.job.core.executor.XxlJobExecutor;
import java.lang.reflect.Method;

/** Arguments: the admin's address, the app, the token and the port. */
public class Main {
    interface Work {
        String run(String params) throws Exception;
    }

    public static void main(String[] args) throws Exception {
        XxlJobExecutor executor = new XxlJobExecutor();
        executor.setAdminAddresses(args[0]);
        call(executor, "setApp[Nn]ame", args[1]);
        executor.setAccessToken(args[2]);
        executor.setIp("127.0.0.1");
        executor.setPort(Integer.parseInt(args[3]));
        executor.setLogPath(new java.io.File("logs").getAbsolutePath());
        add(executor, "greet", params -> {
            Api.log("greeting " + params);
            return "hello " + params + " " + Api.shard();
        });
        add(executor, "fail", params -> {
            Api.log("counting " + params);
            throw new IllegalStateException("out of stock");
        });
        add(executor, "sleep", params -> {
            Api.log("going to sleep");
            Thread.sleep(1000L * Integer.parseInt(params));
            return "slept " + params;
        });
        executor.start();
        Runtime.getRuntime().addShutdownHook(new Thread(executor::destroy));
        Thread.currentThread().join();
    }

    static void add(XxlJobExecutor executor, String name, Work work) throws Exception {
        call(executor, "regist(ry)?JobHandler", name, Api.handler(work));
    }

    /** For the methods whose spelling differs between versions. */
    static void call(Object target, String pattern, Object... arguments) throws Exception {
        for (Method method : target.getClass().getMethods()) {
            if (method.getName().matches(pattern)) {
                method.invoke(target, arguments);
                return;
            }
        }
        throw new NoSuchMethodException(pattern);
    }
}
