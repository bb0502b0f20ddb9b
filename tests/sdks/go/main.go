// Puts the Go SDK behind the line protocol of ../scenario.py.
package main

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"strings"

	"github.com/nacos-group/nacos-sdk-go/v2/clients"
	"github.com/nacos-group/nacos-sdk-go/v2/clients/config_client"
	"github.com/nacos-group/nacos-sdk-go/v2/common/constant"
	"github.com/nacos-group/nacos-sdk-go/v2/vo"
)

func main() {
	server := netip.MustParseAddrPort(os.Getenv("SERVER"))
	client, err := clients.NewConfigClient(vo.NacosClientParam{
		ServerConfigs: []constant.ServerConfig{*constant.NewServerConfig(server.Addr().String(), uint64(server.Port()))},
		ClientConfig: constant.NewClientConfig(
			constant.WithUsername(os.Getenv("USERNAME")),
			constant.WithPassword(os.Getenv("PASSWORD")),
			// By default both are beside the executable, where a snapshot would outlive the run.
			constant.WithCacheDir("cache"),
			constant.WithLogDir("log"),
		),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer client.CloseClient()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if content, err := call(client, strings.Split(lines.Text(), " ")); err != nil {
			fmt.Printf("error %x\n", err.Error())
		} else {
			fmt.Printf("ok %x\n", content)
		}
	}
}

func call(client config_client.IConfigClient, words []string) (string, error) {
	content, err := hex.DecodeString(words[2])
	if err != nil {
		log.Fatal(err)
	}
	param := vo.ConfigParam{DataId: words[1], Group: constant.DEFAULT_GROUP, Content: string(content), CasMd5: words[3]}
	switch words[0] {
	case "get":
		return client.GetConfig(param)
	case "publish", "cas":
		return "", confirm(client.PublishConfig(param))
	case "delete":
		return "", confirm(client.DeleteConfig(param))
	case "listen":
		param.OnChange = func(_, _, _, content string) { fmt.Printf("changed %x\n", content) }
		return "", client.ListenConfig(param)
	}
	panic(words[0])
}

func confirm(done bool, err error) error {
	if err == nil && !done {
		return errors.New("returned false")
	}
	return err
}
