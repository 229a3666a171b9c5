// Arguments: the admin's address, the app, the token and the port.
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	xxl "github.com/xxl-job/xxl-job-executor-go"
)

// The library keeps no logs; it only passes the call on. Each run here has one line.
var logs sync.Map

func readLog(request *xxl.LogReq) *xxl.LogRes {
	page := xxl.LogResContent{FromLineNum: request.FromLineNum}
	if line, found := logs.Load(request.LogID); found && request.FromLineNum == 1 {
		page.ToLineNum, page.LogContent = 1, line.(string)+"\n"
	}
	return &xxl.LogRes{Code: xxl.SuccessCode, Content: page}
}

func main() {
	executor := xxl.NewExecutor(xxl.ServerAddr(os.Args[1]), xxl.RegistryKey(os.Args[2]), xxl.AccessToken(os.Args[3]),
		xxl.ExecutorIp("127.0.0.1"), xxl.ExecutorPort(os.Args[4]))
	executor.Init()
	executor.LogHandler(readLog)
	executor.RegTask("greet", func(_ context.Context, run *xxl.RunReq) string {
		logs.Store(run.LogID, "greeting "+run.ExecutorParams)
		return fmt.Sprintf("hello %s %d/%d", run.ExecutorParams, run.BroadcastIndex, run.BroadcastTotal)
	})
	executor.RegTask("fail", func(_ context.Context, run *xxl.RunReq) string {
		logs.Store(run.LogID, "counting "+run.ExecutorParams)
		panic("out of stock")
	})
	executor.RegTask("sleep", func(ctx context.Context, run *xxl.RunReq) string {
		logs.Store(run.LogID, "going to sleep")
		seconds, _ := strconv.Atoi(run.ExecutorParams)
		select {
		case <-time.After(time.Duration(seconds) * time.Second):
			return "slept " + run.ExecutorParams
		case <-ctx.Done():
			panic(ctx.Err())
		}
	})
	executor.Run()
}
