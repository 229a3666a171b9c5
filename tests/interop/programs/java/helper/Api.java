import com.xxl.job.core.context.XxlJobHelper;
import com.xxl.job.core.handler.IJobHandler;

/** From 2.3 on, a handler does everything through a helper. */
public class Api {
    static IJobHandler handler(Main.Work work) {
        return new IJobHandler() {
            public void execute() throws Exception {
                XxlJobHelper.handleSuccess(work.run(XxlJobHelper.getJobParam()));
            }
        };
    }

    public static void log(String text) {
        XxlJobHelper.log("{}", text);
    }

    static String shard() {
        return XxlJobHelper.getShardIndex() + "/" + XxlJobHelper.getShardTotal();
    }
}
