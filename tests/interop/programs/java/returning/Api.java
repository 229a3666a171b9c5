import com.xxl.job.core.biz.model.ReturnT;
import com.xxl.job.core.handler.IJobHandler;
import com.xxl.job.core.log.XxlJobLogger;
import com.xxl.job.core.util.ShardingUtil;

/** Up to 2.2, a handler is given its parameter and returns its result. */
public class Api {
    static IJobHandler handler(Main.Work work) {
        return new IJobHandler() {
            public ReturnT<String> execute(String params) throws Exception {
                return new ReturnT<>(200, work.run(params));
            }
        };
    }

    public static void log(String text) {
        XxlJobLogger.log("{}", text);
    }

    static String shard() {
        return ShardingUtil.getShardingVo().getIndex() + "/" + ShardingUtil.getShardingVo().getTotal();
    }
}
